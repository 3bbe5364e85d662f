"""The predictor runner: batched ONNX Runtime. It never imports PyTorch."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING

import bentoml
from fastapi import Request, Response

from whyserve.bundle.manifest import HEAD
from whyserve.bundle.shelf import open_all
from whyserve.imaging.prepare import Scan, with_input
from whyserve.schema.options import PredictOptions
from whyserve.schema.results import PredictResult
from whyserve.serving import gpu, metrics, wire
from whyserve.serving.batcher import Batcher
from whyserve.serving.lifecycle import preflight, service_options, start_worker
from whyserve.serving.lines import ACCEPTED, Lines, error_line, stream
from whyserve.serving.observing import Observed
from whyserve.serving.web import new_app
from whyserve.settings import read_settings

if TYPE_CHECKING:
    from whyserve.inference import Classifier

app = new_app(openapi_url=None)


def check_gpu() -> None:
    from whyserve.inference import Graph

    Graph(next(iter(open_all(read_settings()).values())).read(HEAD), "cuda")


def _predict(classifier: "Classifier", scans: list[Scan]) -> list[PredictResult]:
    metrics.BATCH_SIZE.observe(len(scans))
    with metrics.timed("predictor", "inference"):
        return classifier.predict(scans)


@bentoml.service(**service_options())
@bentoml.asgi_app(Observed(app, "predictor"))
class Predictor:
    @bentoml.on_deployment
    @staticmethod
    def check() -> None:
        preflight(check_gpu)

    def __init__(self) -> None:
        from whyserve.inference import Classifier  # The gateway imports this module, and needs no runtime.

        settings = start_worker("predictor")
        self.bundles = open_all(settings)
        classifiers = {name: Classifier(bundle, settings.device) for name, bundle in self.bundles.items()}
        self.batchers = {
            name: Batcher(partial(_predict, classifier), settings.max_batch, settings.predict_queue)
            for name, classifier in classifiers.items()
        }
        device = next(iter(classifiers.values())).device
        metrics.announce("predictor", self.bundles, device)
        if device == "cuda":
            gpu.watch_memory("predictor")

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


@app.post("/run")
async def run(request: Request) -> Response:
    return await stream(request, bentoml.get_current_service().answers(await wire.read_jobs(request)))
