"""`whyserve serve`: the three services under one BentoML supervisor, which ends when this process does."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable

import httpx
import psutil

from whyserve.core.errors import ConfigurationError, UnavailableError
from whyserve.core.settings import Settings
from whyserve.core.storage.scratch import scratch
from whyserve.model.bundle.registry import open_all
from whyserve.model.bundle.watching import FolderWatcher
from whyserve.serving import LAUNCHER_VARIABLE

_DRAIN_SECONDS = 5
_POLL_SECONDS = 0.2
_LONGEST_HOME = 50


def serve(settings: Settings, host: str, port: int, on_ready: Callable[[str, list[str]], None]) -> None:
    """Serve until a signal arrives. `on_ready` gets the URL and the models' names."""
    names, folders = [each.manifest.name for each in open_all(settings)], FolderWatcher(settings.models).folders
    address, port = _claim(host, port)
    stopping = threading.Event()
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and (name != "SIGHUP" or signal.getsignal(signal.SIGHUP) != signal.SIG_IGN):
            signal.signal(getattr(signal, name), lambda *_: stopping.set())
    # BentoML wipes a part of its home at start-up, so each server has a home of its own.
    with scratch("whyserve-") as home:
        # Links stand in for the folders, whose names may hold the commas that separate this list.
        links = [home / f"model-{number}" for number in range(len(folders))]
        for link, folder in zip(links, folders, strict=True):
            link.symlink_to(folder, target_is_directory=True)
        environment = {
            # On a terminal, a line for every request would bury the messages that matter.
            "WHYSERVE_LOG_LEVEL": "warning" if sys.stderr.isatty() else "info",
            **os.environ,
            "BENTOML_HOME": str(home),
            # BentoML's own temporary folder holds sockets, whose paths may have about a hundred letters.
            **({"TMPDIR": str(home)} if len(str(home)) <= _LONGEST_HOME else {}),
            "WHYSERVE_MODELS": ",".join(map(str, links)),
            LAUNCHER_VARIABLE: str(os.getpid()),
        }
        command = [sys.executable, "-m", "bentoml", "serve", "whyserve.serving.gateway:Gateway"]
        command += ["--host", address, "--port", str(port), "--working-dir", str(home), "--quiet"]
        supervisor = psutil.Popen(command, env=environment, stdin=subprocess.DEVNULL, start_new_session=True)
        try:
            if _await_ready(supervisor, address, port, stopping):
                on_ready(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}", names)
            while not stopping.wait(_POLL_SECONDS):
                if supervisor.poll() is not None:
                    raise UnavailableError("The server stopped unasked. The lines above say why.")
        finally:
            _stop(supervisor)


def _claim(host: str, port: int) -> tuple[str, int]:
    """Check that the address is free. Returns it as an IP address, with a real port in place of 0."""
    try:
        family, _, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        with socket.create_server((str(address[0]), port), family=family) as probe:
            return str(address[0]), probe.getsockname()[1]
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise ConfigurationError(f"Cannot listen on {host}:{port}: {cause}. Choose another --host or --port.") from None


def _await_ready(supervisor: psutil.Popen, address: str, port: int, stopping: threading.Event) -> bool:
    workers: set[int] = set()
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    url = httpx.URL(scheme="http", host=host, port=port, path="/readyz")
    while not stopping.wait(_POLL_SECONDS):
        with contextlib.suppress(psutil.Error):
            workers |= {child.pid for child in supervisor.children() if "--worker-id" in child.cmdline()}
        if supervisor.poll() is not None or not all(map(_is_alive, workers)):
            raise UnavailableError("The server failed to start. The lines above say why.")
        with contextlib.suppress(httpx.HTTPError):
            if httpx.get(url, timeout=3, trust_env=False, verify=False).status_code == 200:  # plain HTTP, by no proxy
                return True
    return False


def _is_alive(pid: int) -> bool:
    """A process that has ended counts as dead before its parent has collected it."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _stop(supervisor: psutil.Popen) -> None:
    """Give requests in flight a few seconds, then end whatever is left."""

    def family() -> list[psutil.Process]:
        try:
            return [supervisor, *supervisor.children(recursive=True)]
        except psutil.NoSuchProcess:
            return []

    processes = family()
    with contextlib.suppress(psutil.NoSuchProcess):
        supervisor.terminate()
    _, alive = psutil.wait_procs(processes, _DRAIN_SECONDS)
    alive = [*family(), *alive]
    for process in alive:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(alive, 2)
