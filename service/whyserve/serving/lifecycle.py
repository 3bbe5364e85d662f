"""Starting and ending a BentoML service."""

import contextlib
import multiprocessing
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from types import FrameType
from typing import Any

import bentoml
import psutil

from whyserve.core.errors import WhyserveError
from whyserve.core.settings import Settings, read_settings
from whyserve.model.bundle.registry import open_all
from whyserve.serving import LAUNCHER_VARIABLE
from whyserve.serving.observability import logs

_SERVER_TICK_SECONDS = 0.3  # Uvicorn has stopped accepting by then.
# A balancer must be the one to close an idle connection. Google's wait longest, at 600 s.
_IDLE_SECONDS = 620
_UNSENT_BYTES, _UNREAD_SECONDS = 2**17, 60
_LEAST_FREE_BYTES = 2**20


class _LeanService(bentoml.Service[Any]):  # type: ignore[misc]
    def to_asgi(self, is_main: bool = True) -> Any:
        """The app less BentoML's tracing, which records paths, and its timeout, which keeps past requests' timers."""
        app: Any = super().to_asgi(is_main)
        unwanted = ("OpenTelemetryMiddleware", "TimeoutMiddleware")
        app.user_middleware = [each for each in app.user_middleware if each.cls.__name__ not in unwanted]
        return app


def service_options() -> dict[str, Any]:
    """The arguments of `bentoml.service` that all three share."""
    return {
        "workers": 1,
        "service_class": _LeanService,
        # BentoML's metrics and access log record every path asked for, and a path can hold a name.
        "metrics": {"enabled": False},
        "logging": {"access": {"enabled": False}},
        # Its probe hangs while a runner is down.
        "runner_probe": {"enabled": False},
    }


def preflight(check_gpu: Callable[[], None] | None = None) -> None:
    """End the server before its workers start. BentoML would restart a failing worker for ever."""
    # With this variable, which a built image sets, BentoML would not restart a dead one. It has no other effect.
    os.environ.pop("BENTOML_CONTAINERIZED", None)
    try:
        settings = read_settings()
        open_all(settings)
        if check_gpu and settings.device == "cuda":
            # In a process of its own, so that the supervisor holds no GPU memory afterwards.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                pool.submit(check_gpu).result()
    except WhyserveError as error:
        raise SystemExit(f"Error: {error}") from None


def start_worker(role: str) -> Settings:
    """What each of the three does first."""
    settings = read_settings()
    logs.configure(role, settings.log_level)
    _end_with_supervisors()
    _watch_temporary_folder()
    if "--fd" in sys.argv and callable(drain := signal.getsignal(signal.SIGTERM)):
        if "--timeout-keep-alive" not in sys.argv and (server := getattr(drain, "__self__", None)):
            server.config.timeout_keep_alive = _IDLE_SECONDS  # Uvicorn's, which BentoML has no setting for
        if sys.platform == "linux":
            _tune_listener(drain)
    return settings


def _tune_listener(drain: Callable[[int, FrameType | None], Any]) -> None:
    listener = socket.socket(fileno=os.dup(int(sys.argv[sys.argv.index("--fd") + 1])))
    if listener.family == socket.AF_UNIX:  # A worker that took this one's place could not listen on it again.
        listener.close()
        return
    import resource

    # Each stalled client holds a descriptor, and 1,024 is a common default.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    # Connections inherit these. The kernel then keeps little of an unread answer, and drops it in the end.
    with contextlib.suppress(OSError):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * _UNREAD_SECONDS)
    _refuse_connections_while_draining(listener, drain)


def _refuse_connections_while_draining(listener: socket.socket, drain: Callable[[int, FrameType | None], Any]) -> None:
    """The supervisor holds the listening socket too, so new callers would hang until the last request has ended."""

    def stop_listening() -> None:
        time.sleep(_SERVER_TICK_SECONDS)
        with contextlib.suppress(OSError):
            listener.shutdown(socket.SHUT_RD)

    def on_signal(number: int, frame: FrameType | None) -> None:
        drain(number, frame)
        threading.Thread(target=stop_listening, daemon=True).start()

    signal.signal(signal.SIGTERM, on_signal)


def _watch_temporary_folder() -> None:
    """The services write nothing there as they run, but their libraries do as a worker starts."""
    folder = tempfile.gettempdir()

    def watch() -> None:
        was_full = False
        with contextlib.suppress(OSError):  # The folder goes when the server stops.
            while True:
                if (is_full := shutil.disk_usage(folder).free < _LEAST_FREE_BYTES) and not was_full:
                    logs.logger.error("The temporary folder is full, so a worker that dies may not restart. Free it.")
                was_full = is_full
                time.sleep(1)

    threading.Thread(target=watch, daemon=True).start()


def _end_with_supervisors() -> None:
    """Stop this worker if BentoML's supervisor, or the `whyserve serve` above it, is killed outright."""
    supervisor = psutil.Process(os.getppid())
    launcher = os.environ.get(LAUNCHER_VARIABLE)

    def watch() -> None:
        while os.getppid() == supervisor.pid:
            if launcher and str(supervisor.ppid()) != launcher:
                supervisor.terminate()
                shutil.rmtree(os.environ["BENTOML_HOME"], ignore_errors=True)  # The launcher made it.
                return
            time.sleep(1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
