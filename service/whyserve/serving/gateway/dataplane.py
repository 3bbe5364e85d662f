"""The gateway's work, whatever protocol asks for it: admission, decoding and dispatch. It knows no web framework."""

import asyncio
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, Future
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from whyserve.bundle.reading import Bundle
from whyserve.bundle.registry import choose
from whyserve.figures.pictures import preview
from whyserve.formats.json import SPEC as JSON
from whyserve.formats.spec import Explained, FormatSpec, with_needs
from whyserve.imaging.picture import Reading
from whyserve.imaging.prepare import Scan, prepare, with_input
from whyserve.imaging.volumes.choice import Chosen, choose_frame
from whyserve.imaging.volumes.members import Files
from whyserve.imaging.volumes.volume import open_volume
from whyserve.inference.volumes import Assessment, assess
from whyserve.planning.cost import check_cost
from whyserve.planning.description import ModelDescription, ModelList, describe_model
from whyserve.planning.frames import for_key_frame, normal_label, reading_for
from whyserve.planning.offers import offers
from whyserve.planning.resolve import resolve
from whyserve.schema.options import ExplainOptions, PredictOptions
from whyserve.schema.results import ExplainResult, PredictResult
from whyserve.schema.stream import checked, is_progress
from whyserve.serving.gateway.admission import Admission
from whyserve.serving.gateway.coalescing import Coalescer
from whyserve.serving.observability import metrics
from whyserve.serving.transport import wire
from whyserve.serving.transport.body import Body
from whyserve.serving.transport.lines import Lines, Runner, last
from whyserve.settings import Settings

Options = TypeVar("Options", PredictOptions, ExplainOptions)


class Upload(NamedTuple):
    """A request, as its protocol hands it over."""

    request_id: str
    body: Body
    parse: Callable[[bytes], tuple[Files, Mapping[str, Any]]]  # the body to the image's files and the options


@dataclass(frozen=True)
class _Parsed(Generic[Options]):
    request_id: str
    files: Files
    options: Options
    bundle: Bundle
    reading: Reading
    assessment: Assessment | None = None

    def chosen(self) -> Chosen:
        return self.assessment.key if self.assessment else choose_frame(self.files, self.reading)

    def scan(self) -> Scan:
        return prepare(self.chosen().picture(), self.bundle.manifest.input)


class DataPlane:
    """Cancelling a call, or closing its lines, stops its work."""

    def __init__(self, settings: Settings, bundles: Mapping[str, Bundle], predictor: Runner, explainer: Runner) -> None:
        self.settings = settings
        self._bundles = bundles
        self._predictions, self._explanations = Admission(settings), Admission(settings)
        # One for each model: a shared call is answered as a whole, so a slow model would hold a fast one up.
        self._predictors = {name: Coalescer(predictor, settings.max_batch) for name in bundles}
        self._explainer = explainer

    def models(self) -> ModelList:
        default = next(iter(self._bundles)) if len(self._bundles) == 1 else self.settings.default_model
        return ModelList(models=[describe_model(bundle) for bundle in self._bundles.values()], default=default)

    def model(self, name: str) -> ModelDescription:
        return describe_model(self._bundle(name))

    async def predict(self, upload: Upload) -> bytes:
        """A PredictResult, as JSON."""

        def make_job() -> tuple[_Parsed[PredictOptions], bytes | None]:
            parsed = self._parse(upload, body, PredictOptions)
            if parsed.options.frame == "all":
                return parsed, None
            return parsed, wire.pack(upload.request_id, parsed.bundle, parsed.scan(), parsed.options)

        def volume_answer() -> bytes:
            assert parsed.assessment
            result = parsed.assessment.result
            return (
                (with_input(result, parsed.scan(), True) if parsed.options.include else result)
                .model_dump_json()
                .encode()
            )

        async with self._predictions.admit(upload.body) as body:
            parsed, job = await self._predictions.compute("decode", make_job)
            if job is None:
                parsed = await self._assessed(parsed, self._predictions)
                return await self._predictions.compute("render", volume_answer)
            with metrics.timed("gateway", "predictor"):
                return await self._predictors[parsed.bundle.manifest.name].send(job)

    async def explain(self, upload: Upload, output: FormatSpec) -> bytes:
        async with self._explanations.admit(upload.body) as body:
            parsed, job = await self._explain_job(upload, body, output)
            with metrics.timed("gateway", "explainer"):
                line = checked(await last(self._explainer(job)))
            if output is JSON and not parsed.assessment:
                return line
            return await self._explanations.compute("render", partial(_render, line, parsed, output))

    async def explain_lines(self, upload: Upload) -> Lines:
        """Lines of progress, then an ExplainResult as JSON."""
        async with self._explanations.admit(upload.body) as body:
            parsed, job = await self._explain_job(upload, body, JSON)
            async with aclosing(self._explainer(job)) as lines:
                async for line in lines:
                    if checked(line) and parsed.assessment and not is_progress(line):
                        line = await self._explanations.compute("render", partial(_render, line, parsed, JSON))
                    yield line

    async def preview(self, upload: Upload) -> bytes:
        """The upright scan as the service decodes it, as a PNG."""

        def draw() -> bytes:
            parsed = self._parse(upload, body, PredictOptions)
            return preview(parsed.chosen().picture(), parsed.bundle.manifest.input.background)

        async with self._explanations.admit(upload.body) as body:
            return await self._explanations.compute("render", draw)

    def _bundle(self, name: str | None) -> Bundle:
        return self._bundles[choose(name, self._bundles, self.settings.default_model)]

    def _parse(self, upload: Upload, body: bytes, kind: type[Options]) -> _Parsed[Options]:
        files, values = upload.parse(body)
        bundle = self._bundle((options := kind.parse(values)).model)
        normal_label(options, bundle.manifest)
        return _Parsed(upload.request_id, files, options, bundle, reading_for(options, self.settings))

    async def _assessed(self, parsed: _Parsed[Options], admission: Admission) -> _Parsed[Options]:
        loop, manifest, abandoned = asyncio.get_running_loop(), parsed.bundle.manifest, threading.Event()

        async def classify(jobs: list[bytes]) -> list[PredictResult]:
            return [
                PredictResult.model_validate_json(line) for line in await self._predictors[manifest.name].send_all(jobs)
            ]

        def submit(scans: list[Scan]) -> Future[list[PredictResult]]:
            if abandoned.is_set():
                raise CancelledError
            jobs = [wire.pack(parsed.request_id, parsed.bundle, scan, PredictOptions()) for scan in scans]
            return asyncio.run_coroutine_threadsafe(classify(jobs), loop)

        def work() -> Assessment:
            return assess(
                open_volume(parsed.files, parsed.reading),
                manifest.input,
                submit,
                normal_label(parsed.options, manifest),
            )

        try:
            return replace(parsed, assessment=await admission.compute("volume", work))
        finally:
            abandoned.set()

    async def _explain_job(
        self, upload: Upload, body: bytes, output: FormatSpec
    ) -> tuple[_Parsed[ExplainOptions], bytes]:
        """Whatever can be refused is refused now, not after a wait in the explainer's queue."""
        parsed = await self._explanations.compute("decode", partial(self._parse, upload, body, ExplainOptions))
        manifest = parsed.bundle.manifest
        options = with_needs(parsed.options, [output], offers(manifest))
        plan = resolve(options, manifest)
        check_cost(plan, manifest.input.size, self.settings.max_passes)
        if options.frame == "all":
            parsed = await self._assessed(parsed, self._explanations)
            assert parsed.assessment
            options = for_key_frame(options, parsed.assessment.result)
        scan = await self._explanations.compute("decode", parsed.scan)
        output.check(plan, scan.geometry.original)
        return parsed, wire.pack(upload.request_id, parsed.bundle, scan, options)


def _render(line: bytes, parsed: _Parsed[ExplainOptions], output: FormatSpec) -> bytes:
    # The image is decoded a second time: the pixels of every waiting request would not fit where their files do.
    result, background = ExplainResult.model_validate_json(line), parsed.bundle.manifest.input.background
    result = parsed.assessment.around(result) if parsed.assessment else result
    return output.write(Explained.of(result, parsed.chosen(), background))
