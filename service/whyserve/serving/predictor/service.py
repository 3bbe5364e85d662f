"""The predictor's BentoML service."""

import asyncio
import zlib

import bentoml

from whyserve.core.results import PredictResult
from whyserve.core.settings import Device
from whyserve.images.sample import Sample
from whyserve.model.bundle.reading import Bundle
from whyserve.model.bundle.registry import Registry
from whyserve.serving.lifecycle import preflight, service_options, start_worker
from whyserve.serving.observability import metrics
from whyserve.serving.predictor.batcher import Batcher
from whyserve.serving.runner import announce, check_runtime_on_gpu, runner_app
from whyserve.serving.transport import wire
from whyserve.serving.transport.lines import ACCEPTED, Lines, error_line

_Predicted = tuple[PredictResult, wire.Reading | None]


class _Model:
    """One version. The gateway imports this module, and needs no runtime, so that is imported here."""

    def __init__(self, bundle: Bundle, device: Device) -> None:
        from whyserve.model.drift.probe import Probe
        from whyserve.model.drift.ranking import Ranker

        baseline = bundle.manifest.baseline
        self._probe = Probe(bundle, device, baseline.concept_tensor if baseline else None)
        self._ranker, self.device = Ranker(bundle) if baseline else None, self._probe.classifier.device

    def predict(self, samples: list[Sample]) -> list[_Predicted]:
        metrics.BATCH_SIZE.observe(len(samples))
        with metrics.timed("predictor", "inference"):
            if self._ranker is None:
                return [(result, None) for result in self._probe.classifier.predict(samples)]
            return [
                (result, wire.Reading(checksum=zlib.crc32(sample.values.data), bins=self._ranker.bins(measured)))
                for sample, (result, measured) in zip(samples, self._probe(samples), strict=True)
            ]


@bentoml.service(**service_options())
@bentoml.asgi_app(runner_app("predictor"))
class Predictor:
    @bentoml.on_deployment
    @staticmethod
    def check() -> None:
        preflight(check_runtime_on_gpu)

    def __init__(self) -> None:
        self.settings = start_worker("predictor")
        devices: list[str] = []

        def load(bundle: Bundle) -> Batcher[Sample, _Predicted]:
            model = _Model(bundle, self.settings.device)
            devices[:] = [model.device]
            return Batcher(model.predict, self.settings.max_batch, self.settings.predict_queue)

        self.registry = Registry(self.settings, load)
        self.reloader = announce("predictor", self.registry, devices[0])

    @bentoml.on_startup
    async def watch(self) -> None:
        self.reloader.start(self.settings.reload_seconds)

    async def answers(self, jobs: list[wire.Job]) -> Lines:
        """A line for each job, in their order."""
        yield ACCEPTED
        yield b"\n".join(await asyncio.gather(*map(self._answer, jobs)))

    async def _answer(self, job: wire.Job) -> bytes:
        try:
            version = job.model_in(self.registry)
            result, reading = await version.loaded.submit(job.sample)
            if job.header.is_counted:
                metrics.count_prediction("predictor", result)
            result.input = job.sample.values if job.header.returns_input else None
            is_gateways_version = version.bundle.version == job.header.version  # Another's signals may differ.
            return wire.Answer(result.model_dump_json().encode(), reading if is_gateways_version else None).line()
        except Exception as error:
            return error_line(error)
