"""/predict against a plain BentoML service, and beside a saturated explainer."""

import asyncio
import itertools
import json
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import aiohttp
import numpy as np

import whyserve
from loadtest.benchmarks.measuring import Row, require, require_same, seconds
from loadtest.benchmarks.setup import Setup
from loadtest.servers import WHYSERVE, serving

CLIENTS = 16
_SECONDS = 8
_PLAIN = (sys.executable, "-m", "bentoml", "serve", "loadtest.benchmarks.plain_service:Plain")
_FORM = {"Content-Type": "multipart/form-data; boundary=whyserve-benchmark"}
_PART = b'--whyserve-benchmark\r\nContent-Disposition: form-data; name="image"; filename="scan.jpeg"\r\n'


@dataclass(frozen=True)
class Load:
    rate: float
    p99: float


def _form(image: bytes) -> bytes:
    return _PART + b"Content-Type: image/jpeg\r\n\r\n" + image + b"\r\n--whyserve-benchmark--\r\n"


def _cases(setup: Setup, source: str) -> list[tuple[bytes, list[float]]]:
    model = whyserve.load(source)
    return [(_form(path.read_bytes()), model.predict(path).prediction.logits) for path in setup.originals]


def _load(url: str, cases: list[tuple[bytes, list[float]]], clients: int, explainers: int = 0) -> Load:
    """Each client sends its next request when it has its answer. The answers are checked afterwards."""
    turns, answers, times = itertools.cycle(cases), [], []

    async def predict(session: aiohttp.ClientSession, until: float) -> None:
        while (started := time.perf_counter()) < until:
            body, expected = next(turns)
            async with session.post("/predict", data=body, headers=_FORM) as response:
                answers.append((response.status, await response.read(), expected))
            times.append(time.perf_counter() - started)

    async def explain(session: aiohttp.ClientSession) -> None:
        while True:
            async with session.post("/explain", data=cases[0][0], headers=_FORM, raise_for_status=True) as response:
                await response.read()

    async def main() -> float:
        async with aiohttp.ClientSession(url) as session:
            busy = [asyncio.create_task(explain(session)) for _ in range(explainers)]
            await asyncio.sleep(0.5)
            started = time.perf_counter()
            await asyncio.gather(*(predict(session, started + _SECONDS) for _ in range(clients)))
            require(all(task.cancel() for task in busy), "an explanation failed")
            return time.perf_counter() - started

    elapsed = asyncio.run(main())
    for status, body, expected in answers:
        require(status == 200, f"a server answered with status {status}")
        require_same(json.loads(body)["prediction"]["logits"], expected, "logits")
    return Load(len(times) / elapsed, float(np.quantile(times, 0.99)))


def rows(setup: Setup) -> Iterator[Row]:
    for title, source in (("`retina`", "retina"), ("ResNet-50", str(setup.resnet_50()))):
        cases, home = _cases(setup, source), str(setup.out.resolve() / "bentoml")
        with (
            serving([*WHYSERVE, "--model", source], setup.out / "whyserve.log") as ours,
            serving(_PLAIN, setup.out / "plain.log", PLAIN_MODEL=source, BENTOML_HOME=home) as plain,
        ):
            sides = [partial(_load, server.url, cases, CLIENTS) for server in (plain, ours)]
            before, after = _in_turn(setup, sides, "rate")
            yield Row(f"/predict throughput, {title}", f"{before:.3g}/s", f"{after:.3g}/s", after / before)
            for clients in (1, CLIENTS) if source == "retina" else ():
                sides = [partial(_load, ours.url, cases, clients, explainers) for explainers in (0, 3)]
                idle, busy = _in_turn(setup, sides, "p99")
                work = f"/predict p99, explainer idle and saturated, {clients} client{'s' * (clients > 1)}"
                yield Row(work, seconds(idle), seconds(busy), busy / idle)


def _in_turn(setup: Setup, sides: list["partial[Load]"], figure: str) -> list[float]:
    runs = [[getattr(side(), figure) for side in sides] for _ in range(setup.rounds)]
    return [statistics.median(side) for side in zip(*runs, strict=True)]
