"""The request that is being served: its id, and how it ended."""

import re
import uuid
from contextvars import ContextVar
from dataclasses import dataclass

from whyserve.core.problem import Problem, problem_of
from whyserve.serving.observability import metrics
from whyserve.serving.observability.logs import logger

CLIENT_LEFT = 499
# Any other text in a caller's id might be a patient's name or number.
ID_PATTERN = r"^[0-9a-fA-F]{32}$|^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"


@dataclass
class RequestContext:
    role: str
    ids: list[str]  # A runner's call may carry several requests.
    status: int = CLIENT_LEFT
    code: str | None = None


current_request: ContextVar[RequestContext] = ContextVar("current_request")


def request_id(given: str) -> str:
    return given if re.fullmatch(ID_PATTERN, given) else uuid.uuid4().hex


def record(error: BaseException) -> Problem:
    """Count an error that is about to be answered, and log it if it is a fault."""
    problem, current = problem_of(error), current_request.get()
    current.code = problem.code
    metrics.ERRORS.labels(current.role, problem.code).inc()
    if problem.status == 500:
        logger.error("fault", exc_info=error, extra={"fields": {"request_id": current.ids[0]}})
    return problem
