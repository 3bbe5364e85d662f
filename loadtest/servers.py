"""A server on loopback, for as long as a measurement takes."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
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
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    dropped = ("WHYSERVE_PREDICTOR_URL", "WHYSERVE_EXPLAINER_URL", "WHYSERVE_API_KEYS", "WHYSERVE_REQUIRE_KEYS")
    environment = {name: value for name, value in os.environ.items() if name not in dropped}
    environment |= {"BENTOML_DO_NOT_TRACK": "True", **variables}
    url, started = f"http://127.0.0.1:{port}", time.perf_counter()
    with log.open("wb") as output:
        address = ["--host", "127.0.0.1", "--port", str(port)]
        process = subprocess.Popen([*command, *address], cwd=ROOT, env=environment, stdout=output, stderr=output)
    try:
        while not _is_ready(url):
            if process.poll() is not None or time.perf_counter() - started > _LONGEST_START_SECONDS:
                raise SystemExit(f"The server did not start:\n{log.read_text()}")
            time.sleep(0.1)
        yield Running(url, time.perf_counter() - started, psutil.Process(process.pid))
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        process.kill()
        process.wait()


def _is_ready(url: str) -> bool:
    with suppress(httpx.HTTPError):
        return DIRECT.get(f"{url}/readyz", timeout=5).is_success
    return False
