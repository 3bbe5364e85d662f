"""A volume in one request, against its frames in one request each."""

from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any

from loadtest.benchmarks.measuring import Row, in_turn, require_same, seconds
from loadtest.benchmarks.setup import Setup
from loadtest.servers import DIRECT, WHYSERVE, serving
from loadtest.volumes import dicom_of, frames_of
from whyserve.core.types import Pixels

_FRAMES = 128


def _frames(setup: Setup, count: int, width: int, height: int) -> list[Pixels]:
    return list(islice(cycle(frames_of([path.read_bytes() for path in setup.originals], width, height)), count))


def _predict(url: str, body: bytes, frame: str) -> Any:
    return DIRECT.post(f"{url}/predict?frame={frame}", content=body).raise_for_status().json()


def rows(setup: Setup) -> Iterator[Row]:
    frames = _frames(setup, _FRAMES, 512, 1024)
    whole, alone = dicom_of(frames), [dicom_of([frame]) for frame in frames]
    with serving([*WHYSERVE, "--model=retina"], setup.out / "whyserve.log") as server:
        _predict(server.url, alone[0], "0")
        (before, singles), (after, volume) = in_turn(
            setup.rounds,
            lambda: [_predict(server.url, each, "0")["prediction"] for each in alone],
            lambda: _predict(server.url, whole, "all")["frames"],
        )
    ours, theirs = ([list(each["probabilities"].values()) for each in side] for side in (volume, singles))
    require_same(ours, theirs, "probabilities")
    yield Row(f"A volume of 512 x 1024 x {_FRAMES} on `retina`", seconds(before), seconds(after), before / after)
