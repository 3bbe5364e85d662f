"""The gateway's routes."""

from fastapi import Request, Response

from whyserve._version import __version__
from whyserve.bundle.shelf import choose
from whyserve.description import ModelDescription, ModelList, describe_model
from whyserve.schema.options import ExplainOptions, PredictOptions
from whyserve.schema.results import NOTICE, ExplainResult, PredictResult
from whyserve.serving import explaining, metrics, openapi, viewer, wire
from whyserve.serving.observing import exchange
from whyserve.serving.submission import enter
from whyserve.serving.web import json_response, new_app, while_connected

app = new_app(title="whyserve", version=__version__, description=f"Classifies images and says why. {NOTICE}")


@app.post(
    "/predict",
    response_model=PredictResult,
    responses=openapi.problems(but=406),
    openapi_extra=openapi.image_request(PredictOptions),
)
async def predict(request: Request) -> Response:
    """Classify one DICOM, PNG, JPEG, TIFF, BMP or WebP image."""
    front, request_id = enter(request), exchange.get().ids[0]

    def job() -> bytes:
        submission = front.read(request, body, PredictOptions)
        return wire.pack(request_id, submission.bundle, submission.scan(), submission.options)

    async def work() -> bytes:
        packed = await front.predict_desk.compute("decode", job)
        with metrics.timed("gateway", "predictor"):
            return await front.predictor.send(packed)

    async with front.predict_desk.admit(request) as body:
        return json_response(await while_connected(request.receive, work()))


@app.post(
    "/explain",
    response_model=ExplainResult,
    responses={200: openapi.other_forms(), **openapi.problems()},
    openapi_extra=openapi.image_request(ExplainOptions),
)
async def explain(request: Request) -> Response:
    """Classify one image, and attribute the answer to its pixels and latents. `Accept` picks the answer's form."""
    return await explaining.answer(enter(request), request)


@app.get("/models", responses=openapi.problems(401))
async def models(request: Request) -> ModelList:
    """The models that are served."""
    front = enter(request)
    default = next(iter(front.bundles)) if len(front.bundles) == 1 else front.settings.default_model
    return ModelList(models=[describe_model(bundle) for bundle in front.bundles.values()], default=default)


@app.get("/models/{name}", responses=openapi.problems(401, 404))
async def model(request: Request, name: str) -> ModelDescription:
    """One model, and what it offers."""
    bundles = enter(request).bundles
    return describe_model(bundles[choose(name, bundles, None)])


viewer.add_routes(app)
openapi.allow_keys(app)
