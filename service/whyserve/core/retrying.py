"""Trying again, after set pauses, what has failed for a reason that may pass."""

from collections.abc import Sequence
from typing import Any, TypeVar

from tenacity import AsyncRetrying, Retrying, retry_if_exception_type, stop_after_attempt, wait_chain, wait_fixed

Kind = TypeVar("Kind", Retrying, AsyncRetrying)


def retrying(
    kind: type[Kind], errors: type[Exception] | tuple[type[Exception], ...], pauses: Sequence[float], **more: Any
) -> Kind:
    """Call the result with a function and its arguments. After the last pause, the function's own error is raised."""
    waits, stop = wait_chain(*map(wait_fixed, pauses)), stop_after_attempt(len(pauses) + 1)
    return kind(retry=retry_if_exception_type(errors), wait=waits, stop=stop, reraise=True, **more)
