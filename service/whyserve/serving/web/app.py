"""An app that answers errors as problems, and serves the metrics."""

import asyncio
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from whyserve.core.errors import WhyserveError
from whyserve.core.problem import MEDIA_TYPE, Problem
from whyserve.serving.observability import metrics
from whyserve.serving.observability.context import CLIENT_LEFT, record

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "2"}}


def new_app(other_metrics: Callable[[], Awaitable[list[bytes]]] | None = None, **arguments: Any) -> FastAPI:
    """An app with /metrics, whose errors are problem+json. FastAPI's own doc pages load third-party scripts."""
    app = FastAPI(docs_url=None, redoc_url=None, redirect_slashes=False, **arguments)
    for kind in (WhyserveError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _handle)

    @app.get("/metrics", include_in_schema=False)
    async def scrape() -> Response:
        others = await other_metrics() if other_metrics else []
        return Response(await asyncio.to_thread(metrics.exposition, others), media_type=CONTENT_TYPE_LATEST)

    return app


async def _handle(request: Request, error: Exception) -> Response:
    if isinstance(error, ClientDisconnect):
        return Response(status_code=CLIENT_LEFT)
    if isinstance(error, HTTPException):
        detail = "No route takes this path and method. POST an image to /predict or /explain."
        problem = Problem.of(error.status_code, HTTPStatus(error.status_code).name.lower(), detail)
        allowed = {name: value.replace("GET", "GET, HEAD") for name, value in (error.headers or {}).items()}
        return _answer(request, problem, allowed)
    problem = record(error)
    if problem.status != 500:
        error.__traceback__ = error.__context__ = None  # Their frames hold the body until the next full collection.
    return _answer(request, problem, _HEADERS.get(problem.status, {}))


def _answer(request: Request, problem: Problem, headers: dict[str, str]) -> Response:
    if request.scope["path"].startswith("/v2/"):  # The Open Inference Protocol's clients look for `error`.
        return JSONResponse({"error": problem.detail, "code": problem.code}, problem.status, headers)
    return Response(problem.model_dump_json(), problem.status, headers, MEDIA_TYPE)
