"""Answers as lines of JSON: progress, then results. An error that comes after the status line is a line too."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from whyserve.core.stream import problem_line
from whyserve.serving.observability.context import record

# The first item says that the work is accepted, and is not sent. Each later one is a line without its end.
Lines = AsyncGenerator[bytes, None]

# Takes packed jobs. Closing its lines stops the work.
Runner = Callable[[bytes], Lines]

ACCEPTED = b""


def error_line(error: BaseException) -> bytes:
    return problem_line(record(error))


async def last(lines: Lines) -> bytes:
    async with aclosing(lines):
        async for line in lines:  # noqa: B007
            pass
    return line
