"""Draining the body of a refused upload, so that its sender reads the refusal."""

import asyncio
import contextlib

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LONGEST_WAIT_SECONDS = 10


class DrainBody:
    """Closing a connection with data unread resets it, and many clients then never see the 401, 413 or 429.

    The answer goes out at once. Only its end waits, while the rest of the body is thrown away. On a connection
    that is kept alive, the server does the same by itself.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        closes = scope["http_version"] == "1.0" or "close" in Headers(scope=scope).get("connection", "").lower()
        if not closes:
            return await self._app(scope, receive, send)
        is_unread = True

        async def listen() -> Message:
            nonlocal is_unread
            message = await receive()
            is_unread = message.get("more_body", False)
            return message

        async def hold_end(message: Message) -> None:
            if is_unread and message["type"] == "http.response.body" and not message.get("more_body"):
                await send({**message, "more_body": True})
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_LONGEST_WAIT_SECONDS):
                        while is_unread:
                            await listen()
                message = {"type": "http.response.body"}
            await send(message)

        await self._app(scope, listen, hold_end)
