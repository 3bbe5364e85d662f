"""Each request's id, log line and metrics."""

import logging
import re
import time
import uuid
from contextvars import ContextVar
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from whyserve.schema.problem import Problem, problem_of
from whyserve.serving import metrics
from whyserve.serving.logs import logger

CLIENT_LEFT = 499
# Any other text in that header might be a patient's name or number.
ID_PATTERN = r"^[0-9a-fA-F]{32}$|^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"


@dataclass
class Exchange:
    """What is known of the request that is being served."""

    role: str
    ids: list[str]  # A runner's call may carry several requests.
    status: int = CLIENT_LEFT
    code: str | None = None


exchange: ContextVar[Exchange] = ContextVar("exchange")


def record(error: BaseException) -> Problem:
    """Count an error that is about to be answered, and log it if it is a fault."""
    problem, current = problem_of(error), exchange.get()
    current.code = problem.code
    metrics.ERRORS.labels(current.role, problem.code).inc()
    if problem.status == 500:
        logger.error("fault", exc_info=error, extra={"fields": {"request_id": current.ids[0]}})
    return problem


class Observed:
    """BentoML hands a mounted plain ASGI callable every path but its probes, so none of its own pages show."""

    def __init__(self, app: ASGIApp, role: str) -> None:
        self._app = app
        self._role = role

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        started, given = time.perf_counter(), Headers(scope=scope).get("x-request-id", "")
        current = Exchange(self._role, [given if re.fullmatch(ID_PATTERN, given) else uuid.uuid4().hex])
        exchange.set(current)
        scope.pop("route", None)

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

    def _finish(self, current: Exchange, route: str, seconds: float) -> None:
        metrics.REQUESTS.labels(self._role, route, current.status).inc(len(current.ids))
        metrics.DURATION.labels(self._role, route).observe(seconds)
        if current.status == CLIENT_LEFT:
            metrics.CANCELLATIONS.labels(self._role).inc(len(current.ids))
        if route != "/metrics" and logger.isEnabledFor(logging.INFO):
            fields = {"route": route, "status": current.status, "code": current.code, "seconds": round(seconds, 4)}
            for request_id in current.ids:
                logger.info("request", extra={"fields": {"request_id": request_id, **fields}})
