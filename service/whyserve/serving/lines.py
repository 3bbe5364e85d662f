"""Answers as lines of JSON: progress, then results. An error that comes after the status line is a line too."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from fastapi import Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from whyserve.schema.stream import MEDIA_TYPE, problem_line
from whyserve.serving.observing import CLIENT_LEFT, exchange, record
from whyserve.serving.web import while_connected

# The first item says that the work is accepted, and is not sent. Each later one is a line without its end.
Lines = AsyncGenerator[bytes, None]

ACCEPTED = b""


def error_line(error: BaseException) -> bytes:
    return problem_line(record(error))


async def last(lines: Lines) -> bytes:
    async with aclosing(lines):
        async for line in lines:  # noqa: B007
            pass
    return line


async def stream(request: Request, lines: Lines) -> Response:
    """A refusal still gets its own status, because the answer starts only once the work is accepted."""
    await while_connected(request.receive, anext(lines))
    return _Stream(lines)


class _Stream(Response):
    """Starlette's StreamingResponse may notice that the caller has left only when it next sends."""

    def __init__(self, lines: Lines) -> None:
        # nginx would otherwise hold the lines back until its buffer is full.
        super().__init__(media_type=MEDIA_TYPE, headers={"X-Accel-Buffering": "no", "Cache-Control": "no-store"})
        del self.headers["content-length"]
        self._lines = lines

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def pump() -> None:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            async for line in self._lines:
                await send({"type": "http.response.body", "body": line + b"\n", "more_body": True})

        end = b""
        try:
            async with aclosing(self._lines):
                await while_connected(receive, pump())
        except ClientDisconnect:
            exchange.get().status = CLIENT_LEFT
        except Exception as error:
            end = error_line(error) + b"\n"
        await send({"type": "http.response.body", "body": end})
