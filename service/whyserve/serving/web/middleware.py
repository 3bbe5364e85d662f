"""Each request's id, log line and metrics."""

import logging
import time

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from whyserve.serving.observability import metrics
from whyserve.serving.observability.context import CLIENT_LEFT, RequestContext, current_request, request_id
from whyserve.serving.observability.logs import logger


class Observed:
    """BentoML hands a mounted plain ASGI callable every path but its probes, so none of its own pages show."""

    def __init__(self, app: ASGIApp, role: str) -> None:
        self._app = app
        self._role = role

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        started, given = time.perf_counter(), Headers(scope=scope).get("x-request-id", "")
        current = RequestContext(self._role, [request_id(given)])
        current_request.set(current)
        scope.pop("route", None)
        if scope["method"] == "HEAD":  # The server leaves the body out, going by its own copy of the scope.
            scope = {**scope, "method": "GET"}

        async def watch(message: Message) -> None:
            if message["type"] == "http.response.start":
                current.status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", current.ids[0].encode())]
            await send(message)

        try:
            await self._app(scope, receive, watch)
        except Exception:  # Starlette raises a fault again once it has been answered, and so recorded.
            if current.code is None:
                logger.exception("fault", extra={"fields": {"request_id": current.ids[0]}})
        finally:
            self._finish(current, getattr(scope.get("route"), "path", "other"), time.perf_counter() - started)

    def _finish(self, current: RequestContext, route: str, seconds: float) -> None:
        metrics.REQUESTS.labels(self._role, route, current.status).inc(len(current.ids))
        metrics.DURATION.labels(self._role, route).observe(seconds)
        if current.status == CLIENT_LEFT:
            metrics.CANCELLATIONS.labels(self._role).inc(len(current.ids))
        if route not in ("/metrics", "/versions") and logger.isEnabledFor(logging.INFO):
            fields = {"route": route, "status": current.status, "code": current.code, "seconds": round(seconds, 4)}
            for each in current.ids:
                logger.info("request", extra={"fields": {"request_id": each, **fields}})
