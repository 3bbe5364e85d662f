"""Starting and ending a BentoML service."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import psutil

from whyserve.bundle.shelf import open_all
from whyserve.errors import WhyserveError
from whyserve.settings import read_settings

LAUNCHER_VARIABLE = "_WHYSERVE_LAUNCHER"


def service_options() -> dict[str, Any]:
    """The arguments of `bentoml.service` that all three share."""
    return {
        "workers": 1,
        # The gateway's own deadline, which answers in problem+json, comes first.
        "traffic": {"timeout": read_settings().timeout + 30},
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


def end_with_supervisors() -> None:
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
