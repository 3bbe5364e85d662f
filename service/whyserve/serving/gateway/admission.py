"""Admission control: bounds on the requests, the bytes and the threads that one kind of request may hold."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeVar

from whyserve.errors import BusyError
from whyserve.serving.observability import metrics
from whyserve.serving.transport.body import Body, read_body
from whyserve.settings import Settings

T = TypeVar("T")

_LARGEST_BODIES = 4


class Admission:
    """Predictions and explanations have one each, so that a flood of the one leaves room for the other."""

    def __init__(self, settings: Settings) -> None:
        self._limit = settings.max_body_bytes
        self._free_places = settings.gateway_queue
        self._free_bytes = _LARGEST_BODIES * settings.max_body_bytes
        self._threads = ThreadPoolExecutor(settings.decode_threads)
        # A volume keeps its thread until its last frame, which single images must not wait for.
        self._volume_threads = ThreadPoolExecutor(settings.decode_threads)
        self._running = metrics.WORK.labels("gateway", "running")

    @asynccontextmanager
    async def admit(self, body: Body) -> AsyncIterator[bytes]:
        """The request's body. Its place and its bytes stay counted until the block ends."""
        if not self._free_places:
            raise BusyError("The gateway's queue is full. Retry shortly.")
        held = 0

        def reserve(size: int) -> None:
            nonlocal held
            if size > self._free_bytes:
                raise BusyError("The gateway holds too many large uploads. Retry shortly.")
            held += size
            self._free_bytes -= size

        self._free_places -= 1
        try:
            with self._running.track_inprogress():
                with metrics.timed("gateway", "upload"):
                    data = await read_body(body, self._limit, reserve)
                yield data
        finally:
            self._free_places += 1
            self._free_bytes += held

    async def compute(self, stage: str, function: Callable[[], T]) -> T:
        """On one of a few threads, which bounds the memory of images being decoded or drawn."""
        with metrics.timed("gateway", stage):
            return await asyncio.get_running_loop().run_in_executor(
                self._volume_threads if stage == "volume" else self._threads, function
            )
