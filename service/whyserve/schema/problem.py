"""Errors as application/problem+json (RFC 9457), in both directions."""

from http import HTTPStatus
from typing import Self

from pydantic import BaseModel, Field, ValidationError

from whyserve import errors

MEDIA_TYPE = "application/problem+json"

STATUSES: dict[type[errors.WhyserveError], int] = {
    errors.MalformedInputError: 400,
    errors.UnknownModelError: 404,
    errors.TooLargeError: 413,
    errors.NotAnImageError: 415,
    errors.BadOptionError: 422,
    errors.BusyError: 429,
    errors.WhyserveError: 500,
    errors.UnavailableError: 503,
    errors.TimedOutError: 504,
}


class Problem(BaseModel):
    title: str
    status: int
    code: str = Field(description="Stable: branch on this.")
    detail: str = Field(description="The cause and the remedy.")

    @classmethod
    def of(cls, status: int, code: str, detail: str) -> Self:
        return cls(title=HTTPStatus(status).phrase, status=status, code=code, detail=detail)


def error_from(status: int, body: bytes) -> errors.WhyserveError:
    """The error that a whyserve process answered with."""
    try:
        problem = Problem.model_validate_json(body)
    except ValidationError:  # A proxy's answer, or another program's.
        return errors.UnavailableError(f"The service answered with status {status}. Check its address, or retry.")
    return next((kind for kind in STATUSES if kind.code == problem.code), errors.WhyserveError)(problem.detail)
