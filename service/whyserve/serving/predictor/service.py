"""The predictor's BentoML service."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING

import bentoml

from whyserve.core.results import PredictResult
from whyserve.images.sample import Sample
from whyserve.model.bundle.reading import Bundle
from whyserve.model.bundle.registry import Registry
from whyserve.serving.lifecycle import preflight, service_options, start_worker
from whyserve.serving.observability import metrics
from whyserve.serving.predictor.batcher import Batcher
from whyserve.serving.runner import announce, check_runtime_on_gpu, runner_app
from whyserve.serving.transport import wire
from whyserve.serving.transport.lines import ACCEPTED, Lines, error_line

if TYPE_CHECKING:
    from whyserve.model.classifier import Classifier


def _predict(classifier: "Classifier", samples: list[Sample]) -> list[PredictResult]:
    metrics.BATCH_SIZE.observe(len(samples))
    with metrics.timed("predictor", "inference"):
        return classifier.predict(samples)


@bentoml.service(**service_options())
@bentoml.asgi_app(runner_app("predictor"))
class Predictor:
    @bentoml.on_deployment
    @staticmethod
    def check() -> None:
        preflight(check_runtime_on_gpu)

    def __init__(self) -> None:
        from whyserve.model.classifier import Classifier  # The gateway imports this module, and needs no runtime.

        self.settings = start_worker("predictor")
        devices: list[str] = []

        def load(bundle: Bundle) -> Batcher[Sample, PredictResult]:
            classifier = Classifier(bundle, self.settings.device)
            devices[:] = [classifier.device]
            return Batcher(partial(_predict, classifier), self.settings.max_batch, self.settings.predict_queue)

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
            result = await job.model_in(self.registry).loaded.submit(job.sample)
            metrics.count_prediction("predictor", result)
            result.input = job.sample.values if job.header.returns_input else None
            return result.model_dump_json().encode()
        except Exception as error:
            return error_line(error)
