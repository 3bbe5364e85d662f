"""What the three services' HTTP sides share: errors, metrics, body limits and disconnects."""

import asyncio
import logging
import time
import traceback
from collections.abc import Awaitable
from http import HTTPStatus
from typing import Any, TypeVar

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from whyserve.errors import TooLargeError, WhyserveError
from whyserve.schema.problem import MEDIA_TYPE, STATUSES, Problem
from whyserve.serving import metrics

T = TypeVar("T")

logger = logging.getLogger("whyserve")

_CLIENT_LEFT = 499


def new_app(**arguments: Any) -> FastAPI:
    """An app with /metrics, whose errors are problem+json. FastAPI's own doc pages load third-party scripts."""
    app = FastAPI(docs_url=None, redoc_url=None, redirect_slashes=False, **arguments)
    for kind in (WhyserveError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _handle)
    app.add_exception_handler(Exception, _handle)

    @app.get("/metrics", include_in_schema=False)
    def scrape() -> Response:
        return Response(metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    return app


async def _handle(request: Request, error: Exception) -> Response:
    headers: dict[str, str] = {}
    if isinstance(error, ClientDisconnect):
        return Response(status_code=_CLIENT_LEFT)
    if isinstance(error, HTTPException):
        headers.update(error.headers or {})
        detail = "No route takes this path and method. POST an image to /predict or /explain."
        problem = Problem.of(error.status_code, HTTPStatus(error.status_code).name.lower(), detail)
    elif isinstance(error, WhyserveError) and type(error) in STATUSES:
        problem = Problem.of(STATUSES[type(error)], error.code, str(error))
    else:
        problem = Problem.of(500, WhyserveError.code, "The server failed. Its log says where.")
    if problem.status in (429, 503):
        headers["Retry-After"] = "1"
    return Response(problem.model_dump_json(), problem.status, headers, MEDIA_TYPE)


class Observed:
    """Counts an app's requests, and logs its faults without their messages, which may quote the input.

    BentoML hands a mounted plain ASGI callable every path but its probes, so none of its own pages show.
    """

    def __init__(self, app: FastAPI, service: str) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), _CLIENT_LEFT
        scope.pop("route", None)

        async def watch(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, watch)
        except Exception as error:
            frames = "".join(traceback.format_tb(error.__traceback__))
            logger.error("%s in the %s:\n%s", type(error).__name__, self._service, frames)
        finally:
            route = getattr(scope.get("route"), "path", "other")
            metrics.REQUESTS.labels(self._service, route, status).inc()
            metrics.DURATION.labels(self._service, route).observe(time.perf_counter() - started)


async def read_body(request: Request, limit: int) -> bytes:
    """The body, refused as soon as it is known to be over the limit."""
    too_large = TooLargeError(f"The request body is over the limit of {limit:,} bytes. Send a smaller file.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    chunks, size = [], 0
    async for chunk in request.stream():
        size += len(chunk)
        if size > limit:
            raise too_large
        chunks.append(chunk)
    return b"".join(chunks)


async def while_connected(request: Request, work: Awaitable[T]) -> T:
    """Await the work, and cancel it if the caller leaves. The body must have been read."""

    async def left() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working, watching = asyncio.ensure_future(work), asyncio.ensure_future(left())
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        watching.cancel()


def json_response(body: str | bytes) -> Response:
    return Response(body, media_type="application/json")
