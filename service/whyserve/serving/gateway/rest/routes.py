"""The gateway's routes."""

import bentoml
from fastapi import Request, Response

from whyserve._version import __version__
from whyserve.core.options import PredictOptions, ServedExplainOptions
from whyserve.core.results import NOTICE, ExplainResult, PredictResult
from whyserve.core.stream import MEDIA_TYPE as STREAM
from whyserve.explain.description import ModelDescription, ModelList
from whyserve.model.drift.window import DriftReport
from whyserve.render.formats import BY_MEDIA_TYPE
from whyserve.serving.gateway.rest import openapi
from whyserve.serving.gateway.rest.access import data_plane
from whyserve.serving.gateway.rest.negotiation import choose_media_type
from whyserve.serving.gateway.rest.parsing import open_upload
from whyserve.serving.web.app import new_app
from whyserve.serving.web.streaming import stream

app = new_app(
    lambda: bentoml.get_current_service().own_runners_metrics(),
    title="whyserve",
    version=__version__,
    description=f"Classifies images and says why. {NOTICE}",
)


@app.post(
    "/predict",
    response_model=PredictResult,
    responses=openapi.problems(but=406),
    openapi_extra=openapi.image_request(PredictOptions),
)
async def predict(request: Request) -> Response:
    """Classify one DICOM, NIfTI, NRRD, MetaImage, PNG, JPEG, TIFF, BMP, WebP or NumPy image or volume."""
    plane, (connection, upload) = data_plane(request), open_upload(request)
    return Response(await connection.while_open(plane.predict(upload)), media_type="application/json")


@app.post(
    "/explain",
    response_model=ExplainResult,
    responses={200: openapi.other_formats(), **openapi.problems()},
    openapi_extra=openapi.image_request(ServedExplainOptions),
)
async def explain(request: Request) -> Response:
    """Classify one image, and attribute the answer to its pixels and latents. `Accept` picks the output format."""
    plane, (connection, upload) = data_plane(request), open_upload(request)
    media_type = choose_media_type(",".join(request.headers.getlist("accept")))
    if media_type == STREAM:
        return await stream(connection, plane.explain_lines(upload))
    content = await connection.while_open(plane.explain(upload, output := BY_MEDIA_TYPE[media_type]))
    return Response(
        content,
        media_type=output.content_type(content) if output.content_type else media_type,
        headers={"Vary": "Accept"},
    )


@app.get("/models", responses=openapi.problems(401))
async def models(request: Request) -> ModelList:
    """The models that are served."""
    return data_plane(request).models.listing()


@app.get("/models/{name}", responses=openapi.problems(401, 404))
async def model(request: Request, name: str) -> ModelDescription:
    """One model, or NAME@VERSION, and what it offers."""
    return data_plane(request).models.description(name)


@app.get("/models/{name}/drift", responses=openapi.problems(401, 404))
async def drift(request: Request, name: str) -> DriftReport:
    """Whether the latest scans that this gateway has seen are still like those of the model's baseline."""
    return data_plane(request).drift.report(name)


openapi.complete(app)
