"""Servers that must not start, and one that is killed."""

import sys

import pytest

from tests.processes import WHYSERVE, Server, free_port, is_alive, run, wait_until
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
        late = server.http.post("/explain?samples=10000&model=retina", content=IMAGE)
        assert (late.status_code, late.json()["code"]) == (504, "timed_out")
        processes = server.processes()
        server.process.kill()
        wait_until(lambda: not any(map(is_alive, processes)))
