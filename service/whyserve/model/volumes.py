"""Assessing a volume: every frame is classified, a few at a time, and one is chosen to be explained."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from whyserve.core.options import ExplainOptions, PredictOptions
from whyserve.core.results import FrameResult, PredictResult, ResultWarning
from whyserve.core.types import Progress, silent
from whyserve.images.sample import Sample
from whyserve.images.volumes.volume import Frame, Volume
from whyserve.model.bundle.manifest import Manifest
from whyserve.model.volume_rule import decide, normal_of

Item = TypeVar("Item")
Result = TypeVar("Result", bound=PredictResult)
# Starts on a batch, which it classifies while the next is being decoded.
Submit = Callable[[list[Sample]], Future[list[PredictResult]]]

_BATCH = 16
# The volume's own word on these takes the place of its frames'.
_OF_ONE_FRAME = ("out_of_distribution", "uncertain", "blank_image")


@dataclass(frozen=True)
class Assessment:
    """The answer for a whole volume."""

    result: PredictResult  # Its `frame` is the key frame.
    key_turn: int  # the key frame's place among the frames, in the order in which they were classified

    def key_frame(self, volume: Volume, options: PredictOptions | ExplainOptions) -> Frame | None:
        """Read the key frame again, if the answer needs its pixels. All frames might not have fitted in memory."""
        return volume.frame(self.result.frame or 0) if isinstance(options, ExplainOptions) or options.include else None

    def around(self, answer: Result) -> Result:
        """An answer for the key frame, as the volume's."""
        later = [each for each in answer.warnings if each.code not in _OF_ONE_FRAME]
        fields = {name: getattr(self.result, name) for name in ("prediction", "frame_count", "frame", "frames")}
        return answer.model_copy(update={**fields, "warnings": _once([*self.result.warnings, *later])})


def assess(
    volume: Volume, manifest: Manifest, submit: Submit, normal: str | None, progress: Progress = silent
) -> Assessment:
    found: dict[int, PredictResult] = {}
    with closing(volume.read()) as frames, ThreadPoolExecutor(1) as decoder:
        samples = ((index, manifest.input(frame, volume.options)) for index, frame in _one_ahead(frames, decoder))
        batch = dict(islice(samples, _BATCH))
        while batch:
            progress("frames", len(found), len(volume.frames))
            indices, answers = list(batch), submit(list(batch.values()))
            batch = dict(islice(samples, _BATCH))
            found.update(zip(indices, answers.result(), strict=True))
    progress("frames", len(found), len(found))
    indices, results = list(volume.frames), [found[index] for index in volume.frames]
    stacks = [volume.stack_of[index] for index in indices]
    outcome = decide(results, stacks, normal or normal_of(manifest), manifest.volume_rule)
    key = results[outcome.key]
    shared = [each for result in results for each in result.warnings if each.code not in _OF_ONE_FRAME]
    own = [each for each in key.warnings if len(results) == 1 or each.code == "blank_image"]
    result = PredictResult(
        model=key.model,
        prediction=outcome.prediction,
        warnings=_once([*outcome.warnings, *own, *volume.warnings, *shared]),
        geometry=key.geometry,
        frame_count=len(results) if len(results) > 1 else None,
        frame=indices[outcome.key],
        frames=[_summary(volume, index, found[index]) for index in indices],
    )
    return Assessment(result, list(found).index(indices[outcome.key]))


def _one_ahead(items: Iterator[Item], thread: ThreadPoolExecutor) -> Iterator[Item]:
    coming = thread.submit(next, items, None)
    while (item := coming.result()) is not None:
        coming = thread.submit(next, items, None)
        yield item


def _summary(volume: Volume, index: int, result: PredictResult) -> FrameResult:
    told = result.prediction.model_dump(include={"label", "probabilities", "values", "findings"})
    file = volume.frames[index].member.place if volume.is_series else None
    return FrameResult(index=index, warnings=result.warnings, file=file, **told)


def _once(warnings: Sequence[ResultWarning]) -> list[ResultWarning]:
    return list({(each.code, each.message): each for each in warnings}.values())
