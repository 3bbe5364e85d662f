"""The gateway's work, whatever protocol asks for it: admission, decoding and dispatch. It knows no web framework."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from tenacity import AsyncRetrying

from whyserve.core.errors import BadOptionError, TooLargeError, VersionMissingError, WhyserveError
from whyserve.core.options import ExplainOptions, PredictOptions, ServedExplainOptions
from whyserve.core.results import ExplainResult, PredictResult
from whyserve.core.retrying import retrying
from whyserve.core.settings import Settings
from whyserve.core.stream import checked, is_interim, is_partial, part_line, partial_in
from whyserve.explain.cost import check_cost, prediction_bytes, result_bytes
from whyserve.explain.planning import for_key_frame, normal_label, offers, read_options, resolve
from whyserve.images.volumes.members import Scan
from whyserve.model.bundle.reading import Bundle
from whyserve.render.formats.json import SPEC as JSON
from whyserve.render.formats.spec import Explained, FormatSpec, with_needs
from whyserve.serving.gateway import previews
from whyserve.serving.gateway.admission import Admission, Budget
from whyserve.serving.gateway.coalescing import Coalescer
from whyserve.serving.gateway.drift import DriftMonitor
from whyserve.serving.gateway.memory import Reservation
from whyserve.serving.gateway.request import Content, Decoded, Options, Request, Upload, UploadedImage
from whyserve.serving.gateway.rollout import Rollout
from whyserve.serving.gateway.suggestions import suits
from whyserve.serving.gateway.volumes import assessed
from whyserve.serving.observability import metrics
from whyserve.serving.transport.lines import ACCEPTED, Lines, Runner, last
from whyserve.serving.transport.wire import Sender

T = TypeVar("T")

# Before a request starts again because a runner lacked its version. By then the gateway or the runner has caught up.
_PAUSES_SECONDS = (0.1, 0.4, 1, 1.5)
_IMAGES_AT_ONCE = 16
_PARSED_IN_PLACE = 2**18  # bytes of a body that take less time to parse than a thread does to wake


class DataPlane:
    """Cancelling a call, or closing its lines, stops its work."""

    def __init__(
        self, settings: Settings, budget: Budget, models: Rollout, predictor: Runner, explainer: Runner
    ) -> None:
        self.settings, self.models, self.drift = settings, models, DriftMonitor(models.registry)
        self._predictions, self._explanations = (Admission(kind, settings, budget) for kind in ("predict", "explain"))
        self._predictor, self._explainer = predictor, explainer
        self._coalescers: WeakValueDictionary[str, Coalescer] = WeakValueDictionary()

    async def predict(self, upload: Upload[Scan]) -> bytes:
        """A PredictResult, as JSON."""
        async with self._predictions.admit(upload.body, upload.reservation) as body:
            files, values = await _parsed(upload, body, self._predictions)
            options = PredictOptions.parse(values)

            async def attempt() -> bytes:
                return await self._predict(self._request(upload, files, options), upload.reservation)

            return await _retrying(attempt)

    async def predict_all(self, upload: Upload[list[UploadedImage]], encode: Callable[[list[PredictResult]], T]) -> T:
        """Several images, all by one version of the model."""

        async def attempt() -> list[bytes]:
            request = self._request(upload, b"", options)
            request, lines = replace(request, is_pinned=request.is_pinned or len(images) > 1), []
            upload.reservation.charge(results=len(images) * prediction_bytes(request.bundle.manifest))
            step, turn = _IMAGES_AT_ONCE, asyncio.Lock()
            for start in range(0, len(images), step):
                part = (
                    self._predict(replace(request, image=each), upload.reservation, turn)
                    for each in images[start : start + step]
                )
                for number, line in enumerate(await asyncio.gather(*part, return_exceptions=True), start):
                    if isinstance(line, WhyserveError) and len(images) > 1:
                        line.args = (f"Image {number} of the batch, counting from 0: {line}",)
                    if isinstance(line, BaseException):
                        raise line
                    lines.append(line)
                upload.reservation.charge(lines=sum(map(len, lines)))
            return lines

        async with self._predictions.admit(upload.body, upload.reservation) as body:
            upload.reservation.charge(images=len(body[0]))
            images, values = await _parsed(upload, body, self._predictions)
            options = PredictOptions.parse(values)
            if len(images) > (most := self.settings.max_frames):
                raise TooLargeError(
                    f"The batch has {len(images):,} images, over the limit of {most:,}. "
                    "Send fewer, or raise WHYSERVE_MAX_FRAMES."
                )
            lines = await _retrying(attempt)

            def write(memory: int) -> T:
                return encode(list(map(PredictResult.model_validate_json, lines)))

            return await self._predictions.compute("render", upload.reservation.caller, write, 8 * sum(map(len, lines)))

    async def explain(self, upload: Upload[Scan], output: FormatSpec) -> bytes:
        async with self._explanations.admit(upload.body, upload.reservation) as body:
            lines, render = await self._start_explaining(upload, body, output, False)
            with metrics.timed("gateway", "explainer"):
                line = checked(await last(lines))
            return await render(line)

    async def explain_lines(self, upload: Upload[Scan]) -> Lines:
        """Lines of progress, then an ExplainResult as JSON."""
        async with self._explanations.admit(upload.body, upload.reservation) as body:
            lines, render = await self._start_explaining(upload, body, JSON, True)
            async with aclosing(lines):
                yield ACCEPTED
                async for line in lines:
                    if is_interim(checked(line)):
                        yield await render(line) if is_partial(line) else line
            line = await render(line)
        yield line  # Its place is free by now, however slowly this is read.

    async def preview(self, upload: Upload[Scan]) -> bytes:
        async with self._explanations.admit(upload.body, upload.reservation) as body:
            files, values = await _parsed(upload, body, self._explanations)
            request = self._request(upload, files, PredictOptions.parse(values))
            upload.reservation.charge(answer=previews.most_bytes(request))
            draw, caller = partial(previews.draw, request), f"{upload.reservation.caller} previews"
            is_long = previews.is_volume(request)
            return await self._explanations.compute("render", caller, draw, request.base_memory, is_long=is_long)

    async def suggest(self, upload: Upload[Scan]) -> list[str]:
        """The names of the models, other than the request's own, whose training data the scan is like."""
        async with self._explanations.admit(upload.body, upload.reservation) as body:
            files, values = await _parsed(upload, body, self._explanations)
            options, found = PredictOptions.parse(values), []
            for name in [each for each in self.models.registry.served if each != options.model]:
                request = self._request(upload, files, PredictOptions(model=name, frame=options.frame))
                if await suits(request, upload.reservation, self._explanations, self._coalescer(request.bundle)):
                    found.append(name)
            return found

    def _request(self, upload: Upload[Any], image: UploadedImage, options: Options) -> Request[Options]:
        registry = self.models.registry
        bundle = registry.choose(options.model).bundle
        normal_label(options, bundle.manifest)
        is_pinned = "@" in (options.model or registry.default or "")
        sender = Sender(upload.request_id, upload.reservation.caller)
        how_to_read = read_options(options, bundle.manifest.input, self.settings)
        how_to_read = replace(how_to_read, abandoned=upload.reservation.abandoned)
        return Request(sender, image, options, bundle, is_pinned, how_to_read)

    def _coalescer(self, bundle: Bundle) -> Coalescer:
        """One for each model in use: a shared call is answered as a whole, so a slow model would hold a fast one up."""
        if (coalescer := self._coalescers.get(bundle.version)) is None:
            coalescer = self._coalescers[bundle.version] = Coalescer(self._predictor, self.settings.max_batch)
        return coalescer

    async def _predict(
        self, request: Request[PredictOptions], reservation: Reservation, turn: asyncio.Lock | None = None
    ) -> bytes:
        """The volumes of a batch wait for their `turn`, since its reservation is charged for one at a time."""
        manifest, options, predictor = request.bundle.manifest, request.options, self._coalescer(request.bundle)
        pixels = math.prod(manifest.input.shape)
        reservation.charge(answer=prediction_bytes(manifest) + pixels * (24 if options.include else 8))
        if decoded := await _single_frame(request, self._predictions, reservation):
            with metrics.timed("gateway", "predictor"):
                answer = await predictor.send(request.job(decoded.sample, options))
            self.drift.add(request.bundle, answer.reading)
            return answer.result
        async with turn or nullcontext():
            assessment, key = await assessed(request, reservation, self._predictions, predictor, self.drift)
        result = assessment.result.model_copy(update={"input": key.sample.values if key else None})
        return await self._predictions.compute(
            "render", reservation.caller, lambda _: result.model_dump_json().encode(), 0
        )

    async def _start_explaining(
        self, upload: Upload[Scan], body: list[bytes], output: FormatSpec, is_streamed: bool
    ) -> tuple[Lines, Callable[[bytes], Awaitable[bytes]]]:
        """The explainer's lines, once it has accepted the job, and what makes the answer of the last.

        Whatever can be refused is refused now, not after a wait in the explainer's queue.
        """
        admission, reservation = self._explanations, upload.reservation
        files, values = await _parsed(upload, body, admission)
        asked = ServedExplainOptions.parse(values)
        if asked.stream == "maps" and not is_streamed:
            raise BadOptionError("Bad option 'stream': maps needs the header 'Accept: application/x-ndjson'.")

        async def attempt() -> tuple[Lines, Callable[[bytes], Awaitable[bytes]]]:
            request: Request[ExplainOptions] = replace(
                self._request(upload, files, asked), is_drawn_on=output is not JSON
            )
            manifest, assessment, predictor = request.bundle.manifest, None, self._coalescer(request.bundle)
            plan = resolve(with_needs(asked, [output], offers(manifest)), manifest)
            check_cost(plan, manifest.input.size, self.settings.max_passes)
            most = result_bytes(plan, manifest)
            reservation.charge(result=2 * most)  # It arrives in pieces, which are joined.
            if not (decoded := await _single_frame(request, admission, reservation)):
                assessment, decoded = await assessed(request, reservation, admission, predictor, self.drift)
                request, plan = replace(request, is_pinned=True), for_key_frame(plan, assessment.result)
            assert decoded
            sample, original = decoded
            check_cost(plan, manifest.input.size, self.settings.max_passes, sample.geometry.spacing)
            output.check(plan, sample.geometry.original)
            sizes, shown = output.size(sample.geometry.original, most), original.nbytes if original else 0
            base_memory = request.base_memory
            if is_rendered := bool(original or assessment):
                admission.large_tasks.check(base_memory + sizes.working)
                reservation.charge(answer=max(sizes.answer, shown))  # The scan waits in its answer's place.

            def write(line: bytes, memory: int) -> bytes:
                if assessment and is_partial(line):
                    return part_line(assessment.around(partial_in(line)))
                result = ExplainResult.model_validate_json(line)
                result = assessment.around(result) if assessment else result
                if original is None:
                    return result.model_dump_json().encode()
                return output.write(Explained(result, original, manifest.input))

            async def render(line: bytes) -> bytes:
                if not (assessment or is_partial(line)):
                    self.drift.measure_later(request, sample, predictor)
                if not is_rendered:
                    return line
                return await admission.compute(
                    "render", reservation.caller, partial(write, line), base_memory, sizes.working
                )

            await anext(lines := self._explainer(request.job(sample, plan, asked.stream == "maps")))
            return lines, render

        return await _retrying(attempt)


async def _parsed(
    upload: Upload[Content], body: list[bytes], admission: Admission
) -> tuple[Content, Mapping[str, Any]]:
    """The body is let go, so that its files alone are held."""
    if len(data := body.pop()) <= _PARSED_IN_PLACE:
        return upload.parse(data, 128 * _PARSED_IN_PLACE)
    return await admission.compute("decode", upload.reservation.caller, partial(upload.parse, data), 0)


async def _single_frame(request: Request[Options], admission: Admission, reservation: Reservation) -> Decoded | None:
    return await admission.compute("decode", reservation.caller, request.decode, request.base_memory)


async def _retrying(attempt: Callable[[], Awaitable[T]]) -> T:
    return await retrying(AsyncRetrying, VersionMissingError, _PAUSES_SECONDS)(attempt)
