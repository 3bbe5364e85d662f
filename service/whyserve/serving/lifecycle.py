"""Starting and ending a BentoML service."""

import contextlib
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from types import FrameType
from typing import Any

import bentoml
import psutil

from whyserve.bundle.registry import open_all
from whyserve.errors import WhyserveError
from whyserve.serving import LAUNCHER_VARIABLE
from whyserve.serving.observability import logs
from whyserve.settings import Settings, read_settings

_SERVER_TICK_SECONDS = 0.3  # Uvicorn has stopped accepting by then.


class _LeanService(bentoml.Service[Any]):  # type: ignore[misc]
    def to_asgi(self, is_main: bool = True) -> Any:
        """Without BentoML's tracing, which records paths, and its timeout, which keeps each past request's timer."""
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
    _refuse_connections_while_draining()
    return settings


def _refuse_connections_while_draining() -> None:
    """The supervisor holds the listening socket too, so new callers would hang until the last request has ended."""
    drain = signal.getsignal(signal.SIGTERM)
    if "--fd" not in sys.argv or not callable(drain) or sys.platform != "linux":
        return
    listener = socket.socket(fileno=os.dup(int(sys.argv[sys.argv.index("--fd") + 1])))
    if listener.family == socket.AF_UNIX:  # A worker that took this one's place could not listen on it again.
        listener.close()
        return

    def stop_listening() -> None:
        time.sleep(_SERVER_TICK_SECONDS)
        with contextlib.suppress(OSError):
            listener.shutdown(socket.SHUT_RD)

    def on_signal(number: int, frame: FrameType | None) -> None:
        drain(number, frame)
        threading.Thread(target=stop_listening, daemon=True).start()

    signal.signal(signal.SIGTERM, on_signal)


def _end_with_supervisors() -> None:
    """Stop this worker if BentoML's supervisor, or the `whyserve serve` above it, is killed outright."""
    supervisor = psutil.Process(os.getppid())
    launcher = os.environ.get(LAUNCHER_VARIABLE)

    def watch() -> None:
        while os.getppid() == supervisor.pid:
            if launcher and str(supervisor.ppid()) != launcher:
                supervisor.terminate()
                return
            time.sleep(1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
