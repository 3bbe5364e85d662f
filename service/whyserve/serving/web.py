"""What the three services' HTTP sides share: errors, body limits and disconnects."""

import asyncio
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any, TypeVar

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from whyserve.errors import MalformedInputError, TooLargeError, WhyserveError
from whyserve.schema.problem import MEDIA_TYPE, Problem
from whyserve.serving import metrics
from whyserve.serving.observing import CLIENT_LEFT, record

T = TypeVar("T")

_STALL_SECONDS = 30
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "2"}}


def new_app(**arguments: Any) -> FastAPI:
    """An app with /metrics, whose errors are problem+json. FastAPI's own doc pages load third-party scripts."""
    app = FastAPI(docs_url=None, redoc_url=None, redirect_slashes=False, **arguments)
    for kind in (WhyserveError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _handle)

    @app.get("/metrics", include_in_schema=False)
    def scrape() -> Response:
        return Response(metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    return app


async def _handle(request: Request, error: Exception) -> Response:
    if isinstance(error, ClientDisconnect):
        return Response(status_code=CLIENT_LEFT)
    if isinstance(error, HTTPException):
        detail = "No route takes this path and method. POST an image to /predict or /explain."
        problem = Problem.of(error.status_code, HTTPStatus(error.status_code).name.lower(), detail)
        return Response(problem.model_dump_json(), problem.status, error.headers, MEDIA_TYPE)
    problem = record(error)
    if problem.status != 500:
        error.__traceback__ = error.__context__ = None  # Their frames hold the body until the next full collection.
    return Response(problem.model_dump_json(), problem.status, _HEADERS.get(problem.status), MEDIA_TYPE)


async def read_body(request: Request, limit: int, reserve: Callable[[int], None] = lambda size: None) -> bytes:
    """The body, refused as soon as it is known to be over the limit. `reserve` hears of each piece, and may raise."""
    if int(request.headers.get("content-length", 0)) > limit:
        raise _too_large(limit)
    loop, pieces, size = asyncio.get_running_loop(), [], 0
    try:
        async with asyncio.timeout(_STALL_SECONDS) as stall:
            async for piece in request.stream():
                if (size := size + len(piece)) > limit:
                    raise _too_large(limit)
                reserve(len(piece))
                pieces.append(piece)
                stall.reschedule(loop.time() + _STALL_SECONDS)
        return b"".join(pieces)
    except TimeoutError:
        raise MalformedInputError(f"The upload stalled for {_STALL_SECONDS} s. Send the whole body again.") from None


def _too_large(limit: int) -> TooLargeError:
    return TooLargeError(f"The request body is over the limit of {limit:,} bytes. Send a smaller file.")


async def while_connected(receive: Receive, work: Awaitable[T]) -> T:
    """Await the work, and cancel it if the caller leaves. The body must have been read."""

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        scope.reschedule(0)

    # A timeout that the watcher lets expire cancels the work in its own task.
    scope = asyncio.timeout(None)
    try:
        async with scope:
            watching = asyncio.create_task(watch())
            try:
                return await work
            finally:
                watching.cancel()
    except TimeoutError:
        if scope.expired():
            raise ClientDisconnect from None
        raise


def json_response(body: str | bytes) -> Response:
    return Response(body, media_type="application/json")
