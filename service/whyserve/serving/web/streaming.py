"""Lines as a streamed HTTP answer."""

from contextlib import aclosing

from fastapi import Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from whyserve.core.stream import MEDIA_TYPE
from whyserve.serving.observability.context import CLIENT_LEFT, current_request
from whyserve.serving.transport.lines import Lines, error_line
from whyserve.serving.web.connection import Connection


async def stream(connection: Connection, lines: Lines) -> Response:
    """A refusal still gets its own status, because the answer starts only once the work is accepted."""
    await connection.while_open(anext(lines))
    return _Stream(connection, lines)


class _Stream(Response):
    """Starlette's StreamingResponse may notice that the caller has left only when it next sends."""

    def __init__(self, connection: Connection, lines: Lines) -> None:
        # nginx would otherwise hold the lines back until its buffer is full.
        super().__init__(media_type=MEDIA_TYPE, headers={"X-Accel-Buffering": "no", "Cache-Control": "no-store"})
        del self.headers["content-length"]
        self._connection = connection
        self._lines = lines

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def pump() -> None:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            async for line in self._lines:
                await send({"type": "http.response.body", "body": line + b"\n", "more_body": True})

        end = b""
        try:
            async with aclosing(self._lines):
                await self._connection.while_open(pump())
        except ClientDisconnect:
            current_request.get().status = CLIENT_LEFT
        except Exception as error:
            end = error_line(error) + b"\n"
        await send({"type": "http.response.body", "body": end})
