"""The gateway's work, whatever protocol asks for it: admission, decoding and dispatch. It knows no web framework."""

from collections.abc import Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from whyserve.bundle.reading import Bundle
from whyserve.bundle.registry import choose
from whyserve.figures.pictures import preview
from whyserve.formats.json import SPEC as JSON
from whyserve.formats.spec import Explained, FormatSpec, with_needs
from whyserve.imaging.decode import decode
from whyserve.imaging.picture import Picture
from whyserve.imaging.prepare import Scan, prepare
from whyserve.planning.cost import check_cost
from whyserve.planning.description import ModelDescription, ModelList, describe_model
from whyserve.planning.offers import offers
from whyserve.planning.resolve import resolve
from whyserve.schema.options import ExplainOptions, PredictOptions
from whyserve.schema.results import ExplainResult
from whyserve.schema.stream import checked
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
    parse: Callable[[bytes], tuple[bytes, Mapping[str, Any]]]  # the body to the image's file and the options


@dataclass(frozen=True)
class _Parsed(Generic[Options]):
    image: bytes
    options: Options
    bundle: Bundle
    max_pixels: int

    def picture(self) -> Picture:
        return decode(self.image, self.max_pixels, self.options.frame, self.options.window)

    def scan(self) -> Scan:
        return prepare(self.picture(), self.bundle.manifest.input)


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

        def make_job() -> tuple[str, bytes]:
            parsed = self._parse(upload, body, PredictOptions)
            return parsed.bundle.manifest.name, wire.pack(
                upload.request_id, parsed.bundle, parsed.scan(), parsed.options
            )

        async with self._predictions.admit(upload.body) as body:
            model, job = await self._predictions.compute("decode", make_job)
            with metrics.timed("gateway", "predictor"):
                return await self._predictors[model].send(job)

    async def explain(self, upload: Upload, output: FormatSpec) -> bytes:
        async with self._explanations.admit(upload.body) as body:
            parsed, job = await self._explanations.compute("decode", partial(self._explain_job, upload, body, output))
            with metrics.timed("gateway", "explainer"):
                line = checked(await last(self._explainer(job)))
            if output is JSON:
                return line
            return await self._explanations.compute("render", partial(_render, line, parsed, output))

    async def explain_lines(self, upload: Upload) -> Lines:
        """Lines of progress, then an ExplainResult as JSON."""
        async with self._explanations.admit(upload.body) as body:
            _, job = await self._explanations.compute("decode", partial(self._explain_job, upload, body, JSON))
            async with aclosing(self._explainer(job)) as lines:
                async for line in lines:
                    yield checked(line)

    async def preview(self, upload: Upload) -> bytes:
        """The upright scan as the service decodes it, as a PNG."""

        def draw() -> bytes:
            parsed = self._parse(upload, body, PredictOptions)
            return preview(parsed.picture(), parsed.bundle.manifest.input.background)

        async with self._explanations.admit(upload.body) as body:
            return await self._explanations.compute("render", draw)

    def _bundle(self, name: str | None) -> Bundle:
        return self._bundles[choose(name, self._bundles, self.settings.default_model)]

    def _parse(self, upload: Upload, body: bytes, kind: type[Options]) -> _Parsed[Options]:
        image, values = upload.parse(body)
        options = kind.parse(values)
        return _Parsed(image, options, self._bundle(options.model), self.settings.max_pixels)

    def _explain_job(self, upload: Upload, body: bytes, output: FormatSpec) -> tuple[_Parsed[ExplainOptions], bytes]:
        """Whatever can be refused is refused now, not after a wait in the explainer's queue."""
        parsed = self._parse(upload, body, ExplainOptions)
        manifest = parsed.bundle.manifest
        options = with_needs(parsed.options, [output], offers(manifest))
        plan = resolve(options, manifest)
        check_cost(plan, manifest.input.size, self.settings.max_passes)
        scan = parsed.scan()
        output.check(plan, scan.geometry.original)
        return parsed, wire.pack(upload.request_id, parsed.bundle, scan, options)


def _render(line: bytes, parsed: _Parsed[ExplainOptions], output: FormatSpec) -> bytes:
    # The image is decoded a second time: the pixels of every waiting request would not fit where their files do.
    result, background = ExplainResult.model_validate_json(line), parsed.bundle.manifest.input.background
    return output.write(Explained(result, parsed.picture, background, parsed.image))
