"""Images, recipes and server processes that the tests share."""

import contextlib
import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from whyserve.cli import app
from whyserve.data.dataset import Dataset
from whyserve.training.recipe import Recipe

ROOT = Path(__file__).parents[1]
EXAMPLES = sorted((ROOT / "examples").glob("digit-*.png"))
WHYSERVE = [sys.executable, "-m", "whyserve"]
PATIENCE = 240  # seconds before a wait counts as a hang

TINY = {
    "size": 33,
    "widths": [8, 8, 8],
    "batch_norm": True,
    "hidden": [32],
    "latents": 4,
    "decoder_hidden": [16],
    "decoder_widths": [8, 4, 4],
    "head": [16],
    "supervision": 300,
    "epochs": 12,
    "batch_size": 16,
    "learning_rate": 0.01,
    "head_steps": 100,
    "head_learning_rate": 0.01,
    "reference_count": 12,
    "samples": 24,
    "occlusion_window": 8,
    "occlusion_stride": 4,
}


def tiny_recipe(**changes):
    return Recipe(**{**TINY, **changes})


def tiny_flags(**changes):
    """The tiny recipe as --set flags."""
    return [f"--set={key}={str(value).lower()}" for key, value in {**TINY, **changes}.items()]


def bars(count=90, size=33, channels=3, seed=0):
    """Noisy images of a bar that lies across, a bar that stands, or a square, as [N, C, H, W]."""
    rng = np.random.default_rng(seed)
    images = rng.integers(0, 60, (count, channels, size, size), dtype=np.uint8)
    labels = np.arange(count) % 3
    for image, label in zip(images, labels, strict=True):
        at = rng.integers(size // 4, size // 2)
        thin, long, wide = slice(at, at + size // 8), slice(2, size - 2), slice(at, at + size // 2)
        image[:, *[(thin, long), (long, thin), (wide, wide)][label]] = rng.integers(160, 256, (channels, 1, 1))
    return Dataset(images, labels, ("across", "down", "square"), np.arange(count).astype(str))


def encode(image, kind="PNG", **options):
    """A PIL image, or an [H, W] or [H, W, C] array, as a file's bytes."""
    stream = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(stream, kind, **options)
    return stream.getvalue()


def channels_last(image):
    return image.transpose(1, 2, 0).squeeze()


def write_folders(data, root):
    for image, label, name in zip(data.images, data.labels, data.names, strict=True):
        path = root / data.classes[label] / f"{name}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(channels_last(image)))
    return root


def assert_same_map(actual, expected, tolerance=1e-4):
    """Equal to within a share of the expected map's peak."""
    peak = np.abs(expected).max()
    assert peak > 0
    assert np.shape(actual) == np.shape(expected)
    assert np.abs(actual - expected).max() <= tolerance * peak


def find(result, path, method, latent=None):
    (found,) = (each for each in result.attributions if (each.path, each.method, each.latent) == (path, method, latent))
    return found


def environment(**variables):
    """This process's variables without its whyserve settings, and with telemetry off."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("WHYSERVE_")}
    return {**kept, "BENTOML_DO_NOT_TRACK": "True", **{name: str(value) for name, value in variables.items()}}


def run(command, cwd=None, **variables):
    return subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment(**variables), capture_output=True, text=True, timeout=900
    )


def invoke(*arguments):
    """Run the command line in this process. Its errors are raised, not printed."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def program(name):
    """A system program's path. Without it the test is skipped, except under .ci/run, which installs them all."""
    found = shutil.which(name) or shutil.which(name, path=f"{ROOT / '.tools/bin'}:/usr/sbin")
    assert found or not os.environ.get("WHYSERVE_TEST_ALL"), f"{name} is not installed"
    return found or pytest.skip(f"{name} is not installed")


@contextlib.contextmanager
def background(command, port, log):
    """Another program's server, once it listens on this loopback port."""

    def listens():
        assert process.poll() is None, log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with log.open("wb") as output:
        process = subprocess.Popen(list(map(str, command)), cwd=log.parent, stdout=output, stderr=output)
    try:
        wait_until(listens)
        yield process
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
        process.kill()
        process.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Server:
    """A real server process on loopback. `command` gets --port added."""

    def __init__(self, command, folder, cwd=None, **variables):
        folder.mkdir(exist_ok=True)
        self.port = port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE, trust_env=False)
        self._log = folder / "server.log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*map(str, command), "--host", "127.0.0.1", "--port", str(port)],
                cwd=cwd or folder,
                env=environment(**{"BENTOML_HOME": folder / "bentoml", **variables}),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._root = psutil.Process(self.process.pid)
        self._seen = {self._root}

    def __enter__(self):
        try:
            wait_until(self._is_ready)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.http.close()
        processes = self.processes()
        self.process.send_signal(signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(20)
        for process in filter(is_alive, processes):
            process.kill()
        self.process.wait()

    @property
    def log(self):
        return self._log.read_text()

    def records(self):
        """The log's lines of JSON."""
        return [json.loads(line) for line in self.log.splitlines() if line.startswith("{") and line.endswith("}")]

    def samples(self):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        return sum(each.value for each in self.samples() if each.name == name and labels.items() <= each.labels.items())

    def processes(self):
        """Every process that this server has been seen to start."""
        with contextlib.suppress(psutil.NoSuchProcess):
            self._seen.update(self._root.children(recursive=True))
        return self._seen

    def worker(self, service):
        (found,) = (each for each in self.processes() if is_alive(each) and service in each.cmdline())
        return found

    def _is_ready(self):
        assert self.process.poll() is None, self.log
        self.processes()
        try:
            return self.http.get("/readyz", timeout=5).status_code == 200
        except httpx.TransportError:
            return False
