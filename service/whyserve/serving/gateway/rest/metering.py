"""Each request's reservation of memory, which lasts until its answer has been read."""

import contextlib
import hashlib

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from whyserve.serving.gateway.memory import MemoryPool
from whyserve.serving.observability.context import CLIENT_LEFT, current_request

_PIECE = 2**16


class _TooSlow(BaseException):
    """Ends a request whose client reads too slowly. The app would try to answer a plain Exception."""


class Metered:
    def __init__(self, app: ASGIApp, pool: MemoryPool, has_keys: bool) -> None:
        self._app, self._pool, self._has_keys = app, pool, has_keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def paced(message: Message) -> None:
            """Send in pieces: the server would copy a whole answer to its buffer, and keep it while it is unread."""
            body, has_more = message.get("body", b""), message.get("more_body", False)
            if message["type"] == "http.response.start" and reservation.was_too_slow:
                message = {**message, "headers": [*message["headers"], (b"connection", b"close")]}
            if message["type"] == "http.response.body" and not has_more:
                reservation.settle(len(body))
            try:
                async with reservation.transfer("answer") as moved:
                    for start in range(0, len(body) - _PIECE, _PIECE):
                        await send({**message, "body": body[start : start + _PIECE], "more_body": True})
                        moved(_PIECE)
                    await send({**message, "body": body[(len(body) - 1) // _PIECE * _PIECE :]} if body else message)
            except TimeoutError:
                current_request.get().status = CLIENT_LEFT
                raise _TooSlow from None

        with self._pool.reservation(self._caller(scope)) as reservation, contextlib.suppress(_TooSlow):
            scope["reservation"] = reservation
            await self._app(scope, receive, paced)

    def _caller(self, scope: Scope) -> str:
        """A caller is an address and a key. An unchecked key does not count: a client could make up any number."""
        key = Headers(scope=scope).get("authorization", "").partition(" ")[2].strip() if self._has_keys else ""
        return hashlib.sha256(f"{(scope.get('client') or [''])[0]} {key}".encode()).hexdigest()[:16]
