"""Commands, servers and other programs that the tests run."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from tests.support import ROOT
from whyserve.cli import app

WHYSERVE = [sys.executable, "-m", "whyserve"]
PATIENCE = 240  # seconds before a wait counts as a hang
_PORTS = itertools.islice(itertools.count(12_000 + 200 * (os.getpid() % 100)), 200)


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
    found = shutil.which(name, path=f"{ROOT / '.tools/bin'}:{os.environ['PATH']}:/usr/sbin")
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
    """Below the ports that the system hands out, and from this worker's own range, so nothing takes it meanwhile."""
    for port in _PORTS:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    pytest.fail("no port is free")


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

    def __init__(self, command, folder, cwd=None, port=None, **variables):
        folder.mkdir(exist_ok=True)
        self.port = port = port or free_port()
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


@contextlib.contextmanager
def nginx(upstream, folder, directives=""):
    """The URL of a proxy in front of this one. It has nginx's defaults, but for these directives."""
    port = free_port()
    folders = "".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {folders} server {{"
        f"listen 127.0.0.1:{port}; location / {{ proxy_pass {upstream}; {directives} }} }} }}"
    )
    with background([program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"], port, folder / "nginx.log"):
        yield f"http://127.0.0.1:{port}"
