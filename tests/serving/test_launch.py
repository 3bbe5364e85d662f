import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.processes import WHYSERVE, Server, free_port, is_alive, run, wait_until
from tests.support import EXAMPLES

SERVE = [*WHYSERVE, "serve", "--model", "digits"]


@pytest.mark.extended
def test_ctrl_c_during_a_long_explanation_leaves_no_process_behind(tmp_path):
    with Server(SERVE, tmp_path) as server, ThreadPoolExecutor(1) as pool:
        image = EXAMPLES[0].read_bytes()
        assert server.http.post("/predict", content=image).json()["prediction"]["label"] == "2"  # the only model
        wait_until(lambda: f"Serving digits at {server.url}" in server.log)
        processes, explainer = server.processes(), server.worker("Explainer")
        idle = explainer.cpu_times().user
        pool.submit(server.http.post, "/explain?samples=6000", content=image)
        wait_until(lambda: explainer.cpu_times().user > idle + 0.5)
        os.killpg(server.process.pid, signal.SIGINT)
        assert server.process.wait(60) == 0
        assert len(processes) >= 5
        assert not any(map(is_alive, processes))


@pytest.mark.no_gpu
def test_cuda_without_a_gpu_fails_at_start_up():
    result = run([*SERVE, "--port", free_port()], WHYSERVE_DEVICE="cuda")
    assert result.returncode == 1
    assert "cannot use a GPU" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run([*SERVE, "--port", taken.getsockname()[1]])
    assert result.returncode == 1
    assert "already in use" in result.stderr
