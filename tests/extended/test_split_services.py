"""The three services as separate servers, and servers that are killed."""

import pickle
import sys

import pytest

from tests.support import EXAMPLES, WHYSERVE, Server, free_port, is_alive, run, wait_until

IMAGE = EXAMPLES[0].read_bytes()


def command(service):
    return [sys.executable, "-m", "bentoml", "serve", f"whyserve.serving.{service}:{service.title()}"]


def test_separate_runners_serve_and_a_lost_explainer_spares_predict(tmp_path):
    models = {"WHYSERVE_MODELS": "digits"}
    with (
        Server(command("predictor"), tmp_path / "predictor", **models) as predictor,
        Server(command("explainer"), tmp_path / "explainer", **models) as explainer,
        Server(
            command("gateway"),
            tmp_path / "gateway",
            WHYSERVE_PREDICTOR_URL=predictor.url,
            WHYSERVE_EXPLAINER_URL=explainer.url,
            **models,
        ) as gateway,
    ):
        assert len(gateway.processes()) == 2  # the supervisor and one worker
        assert gateway.http.post("/explain", content=IMAGE).json()["target"] == "2"
        pickled = {"content": pickle.dumps({}), "headers": {"content-type": "application/vnd.bentoml+pickle"}}
        assert predictor.http.post("/run", **pickled).json()["code"] == "malformed_input"
        explainer.process.terminate()
        explainer.process.wait(60)
        lost = gateway.http.post("/explain", content=IMAGE)
        assert (lost.status_code, lost.headers["retry-after"]) == (503, "1")
        assert gateway.http.post("/predict", content=IMAGE).json()["prediction"]["label"] == "2"
        assert gateway.http.get("/readyz").status_code == 200


@pytest.mark.no_gpu
@pytest.mark.parametrize(("service", "runtime"), [("predictor", "ONNX Runtime"), ("explainer", "PyTorch")])
def test_each_runner_refuses_to_start_on_cuda_without_a_gpu(tmp_path, service, runtime):
    address = ["--host", "127.0.0.1", "--port", free_port()]
    result = run([*command(service), *address], tmp_path, WHYSERVE_DEVICE="cuda", BENTOML_HOME=tmp_path)
    assert result.returncode == 1
    assert f"{runtime} cannot use a GPU" in result.stderr


def test_a_timeout_is_a_504_and_killing_the_command_ends_its_workers(tmp_path):
    with Server([*WHYSERVE, "serve"], tmp_path, WHYSERVE_TIMEOUT=0.5, WHYSERVE_DEFAULT_MODEL="digits") as server:
        late = server.http.post("/explain?samples=10000", content=IMAGE)
        assert (late.status_code, late.json()["code"]) == (504, "timed_out")
        processes = server.processes()
        server.process.kill()
        wait_until(lambda: not any(map(is_alive, processes)))
