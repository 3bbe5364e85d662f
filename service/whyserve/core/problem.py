"""Errors as application/problem+json (RFC 9457), in both directions."""

from http import HTTPStatus
from typing import Self

from pydantic import BaseModel, Field, ValidationError

from whyserve.core import errors

MEDIA_TYPE = "application/problem+json"

STATUSES: dict[type[errors.WhyserveError], int] = {
    errors.MalformedInputError: 400,
    errors.UnauthorisedError: 401,
    errors.UnknownModelError: 404,
    errors.NotAcceptableError: 406,
    errors.TooLargeError: 413,
    errors.TooCostlyError: 413,
    errors.NotAnImageError: 415,
    errors.UnsupportedEncodingError: 415,
    errors.BadOptionError: 422,
    errors.UnsuitableImageError: 422,
    errors.BusyError: 429,
    errors.WhyserveError: 500,
    errors.UnavailableError: 503,
    errors.VersionMissingError: 503,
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
    return error_with_code(problem.code, problem.detail)


def error_with_code(code: str, detail: str) -> errors.WhyserveError:
    return next((kind for kind in STATUSES if kind.code == code), errors.WhyserveError)(detail)


def problem_of(error: BaseException) -> Problem:
    """Only an error that was raised on purpose gives its message: any other may quote the input."""
    for kind in type(error).__mro__:
        if kind in STATUSES and kind is not errors.WhyserveError:
            return Problem.of(STATUSES[kind], kind.code, str(error))
    return Problem.of(500, errors.WhyserveError.code, "The server failed. Its log says where.")
