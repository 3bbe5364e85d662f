"""The predictor runner: batched ONNX Runtime. It never imports PyTorch."""

from functools import partial
from typing import TYPE_CHECKING

import bentoml
from fastapi import Request, Response

from whyserve.bundle.manifest import HEAD
from whyserve.bundle.shelf import open_all
from whyserve.imaging.prepare import Scan, with_input
from whyserve.schema.options import PredictOptions
from whyserve.schema.results import PredictResult
from whyserve.serving import metrics, wire
from whyserve.serving.batcher import Batcher
from whyserve.serving.lifecycle import end_with_supervisors, preflight, service_options
from whyserve.serving.web import Observed, json_response, new_app, read_body
from whyserve.settings import read_settings

if TYPE_CHECKING:
    from whyserve.inference import Classifier

app = new_app(openapi_url=None)


def check_gpu() -> None:
    from whyserve.inference import Graph

    Graph(next(iter(open_all(read_settings()).values())).read(HEAD), "cuda")


def _predict(classifier: "Classifier", scans: list[Scan]) -> list[PredictResult]:
    metrics.BATCH_SIZE.observe(len(scans))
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

        end_with_supervisors()
        settings = read_settings()
        self.bundles = open_all(settings)
        self.batchers = {
            name: Batcher(
                partial(_predict, Classifier(bundle, settings.device)),
                settings.max_batch,
                settings.predict_queue,
            )
            for name, bundle in self.bundles.items()
        }


@app.post("/run")
async def run(request: Request) -> Response:
    predictor = bentoml.get_current_service()
    name, scan, options = wire.unpack(await read_body(request, wire.LARGEST_JOB), predictor.bundles)
    include = PredictOptions.parse(options).include
    result = await predictor.batchers[name].submit(scan)
    return json_response(with_input(result, scan, "input" in include).model_dump_json())
