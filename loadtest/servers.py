"""A server on loopback, for as long as a measurement takes."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

ROOT = Path(__file__).parents[1]
WHYSERVE = (sys.executable, "-m", "whyserve", "serve")
_LONGEST_START_SECONDS = 300
# By no proxy, and with a connection of its own for each request.
DIRECT = httpx.Client(trust_env=False, timeout=None, limits=httpx.Limits(max_keepalive_connections=0))


@dataclass(frozen=True)
class Running:
    url: str
    seconds_to_ready: float
    process: psutil.Process


@contextmanager
def serving(command: Sequence[str], log: Path, **variables: str) -> Iterator[Running]:
    """`command` gets --host and --port added. Runners elsewhere, and keys, are not taken from the environment."""
    port = free_port()
    dropped = ("WHYSERVE_PREDICTOR_URL", "WHYSERVE_EXPLAINER_URL", "WHYSERVE_API_KEYS", "WHYSERVE_REQUIRE_KEYS")
    environment = {name: value for name, value in os.environ.items() if name not in dropped}
    environment |= {"BENTOML_DO_NOT_TRACK": "True", **variables}
    url, started = f"http://127.0.0.1:{port}", time.perf_counter()
    with running([*command, "--host", "127.0.0.1", "--port", str(port)], log, ROOT, environment) as process:
        await_start(process, log, lambda: answers(f"{url}/readyz"))
        yield Running(url, time.perf_counter() - started, psutil.Process(process.pid))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def await_start(process: subprocess.Popen[bytes], log: Path, is_ready: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _LONGEST_START_SECONDS
    while not is_ready():
        if process.poll() is not None or time.monotonic() > deadline:
            raise SystemExit(f"The server did not start:\n{log.read_text()}")
        time.sleep(0.1)


@contextmanager
def running(
    command: Sequence[str], log: Path, cwd: Path | None = None, environment: dict[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """A program, for as long as the block lasts. By default it runs in its log's folder."""
    with log.open("wb") as output:
        process = subprocess.Popen(command, cwd=cwd or log.parent, env=environment, stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        process.kill()
        process.wait()


def answers(url: str) -> bool:
    with suppress(httpx.HTTPError):
        return DIRECT.get(url, timeout=5).is_success
    return False
