"""A caller's connection: the body that it sends, and its leaving."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from typing import TypeVar

from fastapi import Request
from starlette.requests import ClientDisconnect

from whyserve.serving.transport.body import Body

T = TypeVar("T")


class Connection:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._is_read = asyncio.Event()

    def body(self) -> Body:
        async def pieces() -> AsyncIterator[bytes]:
            async for piece in self._request.stream():
                yield piece
            self._is_read.set()

        headers = self._request.headers
        return Body(pieces(), int(headers.get("content-length", 0)), ",".join(headers.getlist("content-encoding")))

    async def while_open(self, work: Awaitable[T]) -> T:
        """Await the work, and cancel it if the caller leaves."""

        async def watch() -> None:
            await self._is_read.wait()  # Until then, the same channel carries the body.
            while (await self._request.receive())["type"] != "http.disconnect":
                pass
            scope.reschedule(0)

        # A timeout that the watcher lets expire cancels the work in its own task.
        scope = asyncio.timeout(None)
        try:
            async with scope:
                watching = asyncio.create_task(watch())
                try:
                    return await work
                finally:
                    watching.cancel()
        except TimeoutError:
            if scope.expired():
                raise ClientDisconnect from None
            raise
