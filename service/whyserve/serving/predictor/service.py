"""The predictor's BentoML service."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING

import bentoml

from whyserve.bundle.registry import open_all
from whyserve.imaging.prepare import Scan, with_input
from whyserve.schema.options import PredictOptions
from whyserve.schema.results import PredictResult
from whyserve.serving.lifecycle import preflight, service_options, start_worker
from whyserve.serving.observability import metrics
from whyserve.serving.predictor.batcher import Batcher
from whyserve.serving.runner import announce, check_runtime_on_gpu, runner_app
from whyserve.serving.transport import wire
from whyserve.serving.transport.lines import ACCEPTED, Lines, error_line

if TYPE_CHECKING:
    from whyserve.inference.classifier import Classifier


def _predict(classifier: "Classifier", scans: list[Scan]) -> list[PredictResult]:
    metrics.BATCH_SIZE.observe(len(scans))
    with metrics.timed("predictor", "inference"):
        return classifier.predict(scans)


@bentoml.service(**service_options())
@bentoml.asgi_app(runner_app("predictor"))
class Predictor:
    @bentoml.on_deployment
    @staticmethod
    def check() -> None:
        preflight(check_runtime_on_gpu)

    def __init__(self) -> None:
        from whyserve.inference.classifier import Classifier  # The gateway imports this module, and needs no runtime.

        settings = start_worker("predictor")
        self.bundles = open_all(settings)
        classifiers = {name: Classifier(bundle, settings.device) for name, bundle in self.bundles.items()}
        self.batchers = {
            name: Batcher(partial(_predict, classifier), settings.max_batch, settings.predict_queue)
            for name, classifier in classifiers.items()
        }
        announce("predictor", self.bundles, next(iter(classifiers.values())).device)

    async def answers(self, jobs: list[wire.Job]) -> Lines:
        """A line for each job, in their order."""
        yield ACCEPTED
        yield b"\n".join(await asyncio.gather(*map(self._answer, jobs)))

    async def _answer(self, job: wire.Job) -> bytes:
        try:
            job.check(self.bundles)
            include = PredictOptions.parse(job.options).include
            result = await self.batchers[job.model].submit(job.scan)
            metrics.count_prediction("predictor", result)
            return with_input(result, job.scan, "input" in include).model_dump_json().encode()
        except Exception as error:
            return error_line(error)
