"""The protocol's routes. Its own specification describes them, so they are not in the OpenAPI document."""

from typing import Any

import bentoml
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

from whyserve._version import __version__
from whyserve.serving.gateway.open_inference.tensors import HEADER_LENGTH, INPUT, Exchange, outputs_of
from whyserve.serving.gateway.rest.access import data_plane
from whyserve.serving.gateway.rest.parsing import upload_with


def add_routes(app: FastAPI) -> None:
    routes: list[tuple[str, str, Any]] = [
        ("GET", "", _server),
        ("GET", "/health/live", _live),
        ("GET", "/health/ready", _ready),
    ]
    for model in ("/models/{name}", "/models/{name}/versions/{version}"):
        routes += [
            ("GET", model, _metadata),
            ("GET", f"{model}/ready", _model_ready),
            ("POST", f"{model}/infer", _infer),
        ]
    for method, path, endpoint in routes:
        app.add_api_route(f"/v2{path}", endpoint, methods=[method], include_in_schema=False)


async def _server() -> Response:
    return JSONResponse({"name": "whyserve", "version": __version__, "extensions": ["binary_tensor_data"]})


async def _live() -> Response:
    return _verdict("live", await bentoml.get_current_service().__is_alive__())


async def _ready() -> Response:
    return _verdict("ready", await bentoml.get_current_service().__is_ready__())


async def _model_ready(request: Request) -> Response:
    name = data_plane(request).models.description(_model(request)).name
    return _verdict("ready", await bentoml.get_current_service().__is_ready__(), name=name)


def _verdict(question: str, holds: bool, **others: str) -> Response:
    return JSONResponse({**others, question: holds}, 200 if holds else 503)


async def _metadata(request: Request) -> Response:
    model = data_plane(request).models.description(_model(request))
    text, numbers = {"datatype": "BYTES", "shape": [-1]}, {"datatype": "FP32", "shape": [-1, len(model.labels)]}
    return JSONResponse(
        {
            "name": model.name,
            "versions": model.versions,
            "platform": "onnx_onnxv1",
            "inputs": [{"name": INPUT, "datatype": "BYTES", "shape": [-1]}],
            "outputs": [{"name": name, **(text if name == "label" else numbers)} for name in outputs_of(model)],
        }
    )


async def _infer(request: Request) -> Response:
    offered = outputs_of((plane := data_plane(request)).models.registry.choose(_model(request)).bundle.manifest)
    exchange = Exchange(_model(request), offered, request.headers.get(HEADER_LENGTH))
    connection, upload = upload_with(request, exchange.parse)
    header, tensors = await connection.while_open(plane.predict_all(upload, exchange.encode))
    if not tensors:
        return Response(header, media_type="application/json")
    return Response(header + tensors, headers={HEADER_LENGTH: str(len(header))}, media_type="application/octet-stream")


def _model(request: Request) -> str:
    return "@".join(request.path_params[part] for part in ("name", "version") if part in request.path_params)
