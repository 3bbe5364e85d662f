"""Figures that have no peer: start-up, the cost of answering, memory, and how time grows."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import whyserve
from loadtest.benchmarks.measuring import in_turn, seconds, timed
from loadtest.benchmarks.setup import Setup
from loadtest.servers import DIRECT, WHYSERVE, serving
from whyserve.workflows.audit.run import audit

Figure = tuple[str, str]

# Run in a process of its own, since a process's peak never falls. A child inherits ru_maxrss, but not VmHWM.
_PEAK = """
import json, re, sys, torch, whyserve
whyserve.load(sys.argv[1]).explain(sys.argv[2], **json.loads(sys.argv[3]))
host = 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(host + (torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else 0))
"""


def answering(setup: Setup) -> Iterator[Figure]:
    with serving((*WHYSERVE, "--model=digits", "--model=retina"), setup.out / "whyserve.log") as server:
        yield "From `whyserve serve` to ready, with digits and retina warm", seconds(server.seconds_to_ready)

        def ask(query: str, accept: str) -> bytes:
            url, image = f"{server.url}/explain?model=retina{query}", setup.originals[0].read_bytes()
            return DIRECT.post(url, content=image, headers={"Accept": accept}).raise_for_status().content

        runs = [timed(partial(ask, "", "application/json")) for _ in range(setup.rounds)]
        whole = statistics.median(taken for taken, _ in runs)
        rest = statistics.median(taken - json.loads(body)["provenance"]["timings"]["total"] for taken, body in runs)
        yield "A default explanation on `retina`, over HTTP", seconds(whole)
        yield "Of that, outside the engine: decoding, encoding and sending", f"{seconds(rest)} ({rest / whole:.1%})"
        # Few samples make the same figure, and keep the explanation's own scatter out of the difference.
        (plain, _), (drawn, _) = in_turn(
            2 * setup.rounds, *(partial(ask, "&samples=2", accept) for accept in ("application/json", "image/png"))
        )
        yield "What the report figure adds, with its traversals", seconds(drawn - plain)


def peak_memory(model: str | Path, scan: Path, **options: Any) -> str:
    command = [sys.executable, "-c", _PEAK, str(model), str(scan), json.dumps(options)]
    return f"{int(subprocess.run(command, check=True, capture_output=True).stdout) / 1e9:.2f} GB"


def memory(setup: Setup) -> Iterator[Figure]:
    peak = partial(peak_memory, scan=setup.originals[0])
    yield "Peak memory on `retina`, at 20 and 2,000 samples", ", ".join(peak("retina", samples=n) for n in (20, 2000))
    options: dict[str, Any] = {
        "preset": "full",
        "samples": 8,
        "occlusion_window": 64,
        "occlusion_stride": 64,
        "fuse": "deeplift,guided_backprop",
    }
    yield "Peak memory on ResNet-50 at 256 px, three paths", peak(setup.resnet_50(), **options, include="traversals")


def growth(setup: Setup) -> Iterator[Figure]:
    retina, image = whyserve.load("retina"), setup.originals[0].read_bytes()

    def ratio(*sides: Callable[[], Any]) -> str:
        sides[0]()
        (short, _), (long, _) = in_turn(1, *sides)
        return f"{long / short:.1f}x"

    gradients = partial(retina.explain, image, methods="expected_gradients", fusion="none", include="none")
    yield "Time at 10x the samples (200 to 2,000)", ratio(*(partial(gradients, samples=n) for n in (200, 2000)))
    sizes = [whyserve.load(setup.paper_cnn(size)) for size in (80, 256)]
    sizes[1].explain(image, samples=2)
    windows: list[dict[str, Any]] = [
        {"occlusion_window": window, "occlusion_stride": window // 5} for window in (25, 80)
    ]
    sides = [
        partial(model.explain, image, preset="full", **options) for model, options in zip(sizes, windows, strict=True)
    ]
    yield "Time at 10.2x the pixels (80 to 256 px)", ratio(*sides)

    def audited(count: int) -> Callable[[], None]:
        data = setup.scans(128, 1, count)

        def run() -> None:
            with tempfile.TemporaryDirectory() as folder:
                audit(retina, retina.description, data, Path(folder))

        return run

    yield "Time at 10x the audit's images (20 to 200)", ratio(audited(20), audited(200))
