"""Servers that must not start, and one that is killed."""

import contextlib
import http.client
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.processes import WHYSERVE, Server, environment, free_port, is_alive, program, run, wait_until
from tests.support import EXAMPLES

IMAGE = EXAMPLES[0].read_bytes()


def command(service):
    return [sys.executable, "-m", "bentoml", "serve", f"whyserve.serving.{service}:{service.title()}"]


@pytest.mark.no_gpu
@pytest.mark.parametrize(("service", "runtime"), [("predictor", "ONNX Runtime"), ("explainer", "PyTorch")])
def test_each_runner_refuses_to_start_on_cuda_without_a_gpu(tmp_path, service, runtime):
    address = ["--host", "127.0.0.1", "--port", free_port()]
    result = run([*command(service), *address], tmp_path, WHYSERVE_DEVICE="cuda", BENTOML_HOME=tmp_path)
    assert result.returncode == 1
    assert f"{runtime} cannot use a GPU" in result.stderr


def test_a_timeout_is_a_504_and_killing_the_command_ends_its_workers(tmp_path):
    with Server([*WHYSERVE, "serve"], tmp_path, WHYSERVE_TIMEOUT=0.5, WHYSERVE_DEFAULT_MODEL="digits") as server:
        home = Path(server.worker("Gateway").environ()["BENTOML_HOME"])
        late = server.http.post("/explain?samples=10000&model=retina", content=IMAGE)
        assert (late.status_code, late.json()["code"]) == (504, "timed_out")
        processes = server.processes()
        server.process.kill()
        wait_until(lambda: not any(map(is_alive, processes)))
    assert not home.exists()


def test_in_an_image_a_dead_runner_fails_the_probe_and_is_replaced_and_idle_connections_stay(tmp_path):
    with Server(command("gateway"), tmp_path, WHYSERVE_MODELS="digits", BENTOML_CONTAINERIZED="true") as server:
        (idle := http.client.HTTPConnection("127.0.0.1", server.port)).request("GET", "/livez")
        assert idle.getresponse().read() is not None
        (worker := server.worker("Predictor")).suspend()
        assert [server.http.get(path).status_code for path in ("/livez", "/v2/health/live")] == [503, 503]
        worker.kill()
        wait_until(lambda: server.http.post("/predict", content=IMAGE).is_success)
        idle.request("GET", "/livez")  # The two probes above took 8 s, and the server's own default is 5.
        assert idle.getresponse().status == 200


def test_process_1_obeys_a_sigterm_during_start_up(tmp_path):
    isolated = [program("unshare"), "--user", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"]
    if run([*isolated, "true"]).returncode:
        pytest.skip("no process namespace can be made here")
    address = ["--host", "127.0.0.1", "--port", str(free_port())]
    outer = psutil.Popen(
        [*isolated, *command("predictor"), *address], cwd=tmp_path, env=environment(BENTOML_HOME=tmp_path)
    )

    def has_imported_whyserve():
        return any("PIL" in mapping.path for each in outer.children() for mapping in each.memory_maps())

    try:
        wait_until(has_imported_whyserve)
        outer.children()[0].terminate()
        assert outer.wait(30) == 0
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            outer.kill()


@pytest.fixture
def small():
    """BentoML's sockets need a shorter path than pytest's folders have."""
    with tempfile.TemporaryDirectory() as folder:
        yield folder


def test_a_full_temporary_folder_is_logged_and_stops_nothing(tmp_path, small):
    mounted = f'mount -t tmpfs -o size=16m tmpfs {small} && exec "$@"'
    command = [program("unshare"), "--map-root-user", "--mount", "sh", "-c", mounted, "sh", *WHYSERVE, "serve"]
    with Server([*command, "--model=digits", "--model=retina"], tmp_path / "server", TMPDIR=small) as server:
        with pytest.raises(OSError, match="No space"):
            Path(f"/proc/{server.process.pid}/root{small}/filler").write_bytes(bytes(2**25))
        wait_until(lambda: "temporary folder is full" in server.log)
        workers = [server.worker(role) for role in ("Gateway", "Predictor", "Explainer")]
        for model in ("digits", "retina"):  # These make hundreds of new series of metrics.
            for accept in ("image/png", "application/dicom"):
                server.http.post(
                    f"/explain?model={model}", content=IMAGE, headers={"accept": accept}
                ).raise_for_status()
        assert (server.http.get("/livez").status_code, all(map(is_alive, workers))) == (200, True)
        assert server.metric("whyserve_predictions_total") == 4
