"""Admission control: one budget of memory, and the places and threads that each kind of request may hold."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

from whyserve.core.errors import BusyError, MalformedInputError, NeedsMemoryError
from whyserve.core.settings import Settings
from whyserve.serving.gateway.memory import MemoryPool, Reservation
from whyserve.serving.gateway.workers import LargeTaskPool
from whyserve.serving.observability import metrics
from whyserve.serving.scheduling import QueueSlots
from whyserve.serving.transport.body import Body, read_body

T = TypeVar("T")

_MIB = 2**20
_SMALL_WORK = 48 * _MIB  # A thread for ordinary images may take this much without asking.
_PROCESS = 320 * _MIB  # the gateway and its supervisor
_PER_THREAD = 768 * _MIB  # Each of WHYSERVE_DECODE_THREADS stands for four threads, each with its DICOM helper.
_CONNECTION = _MIB // 4  # its buffers


class Budget:
    """Of what the processes themselves leave, a third is for bodies and answers, and the rest for large work."""

    def __init__(self, settings: Settings) -> None:
        whole = settings.memory_bytes
        usable = whole - min(_PROCESS + _PER_THREAD * settings.decode_threads, 3 * whole // 4)
        self.pool = MemoryPool(usable // 3, settings.min_bytes_per_second)
        self.large_tasks = LargeTaskPool(usable - usable // 3, 2 * settings.decode_threads)


class Admission:
    """Predictions and explanations have one each, so that a flood of the one leaves room for the other."""

    def __init__(self, kind: str, settings: Settings, budget: Budget) -> None:
        self._kind, self._settings, self.large_tasks = kind, settings, budget.large_tasks
        self._slots = QueueSlots(settings.gateway_queue, "gateway")
        self._threads = ThreadPoolExecutor(settings.decode_threads)
        self._running = metrics.WORK.labels("gateway", "running")

    @asynccontextmanager
    async def admit(self, body: Body, reservation: Reservation) -> AsyncIterator[list[bytes]]:
        """The body, in a list that the block may empty. An upload takes no place until it is whole."""
        with self._running.track_inprogress():
            with metrics.timed("gateway", "upload"):
                held = [await self._read(body, reservation)]
            with self._slots.taken(reservation.caller):
                try:
                    yield held
                finally:
                    reservation.abandoned.set()

    async def _read(self, body: Body, reservation: Reservation) -> bytes:
        async def paced() -> AsyncIterator[bytes]:
            async for piece in body.pieces:
                moved(len(piece))
                yield piece

        reservation.charge(connection=_CONNECTION)
        try:
            async with reservation.transfer("upload") as moved:
                limit = self._settings.max_body_bytes
                return await read_body(body._replace(pieces=paced()), limit, lambda size: reservation.charge(body=size))
        except TimeoutError:
            if reservation.was_displaced:
                raise BusyError("The upload had paused, and the gateway needed its memory. Retry shortly.") from None
            rate = self._settings.min_bytes_per_second
            raise MalformedInputError(
                f"The upload stalled, or fell below {rate:,} bytes a second. Send the whole body again."
            ) from None

    async def compute(
        self,
        stage: str,
        caller: str,
        function: Callable[[int], T],
        base_memory: int,
        least: int = 0,
        is_long: bool = False,
    ) -> T:
        """The function is told how much memory it has, and raises NeedsMemoryError before it would take more.

        It then runs again, with that much. It takes `base_memory` in any case.
        """
        with metrics.timed("gateway", stage):
            while True:
                work = partial(function, (size := max(base_memory + least, _SMALL_WORK)) - base_memory)
                try:
                    if size == _SMALL_WORK and not is_long:
                        return await asyncio.get_running_loop().run_in_executor(self._threads, work)
                    return await self.large_tasks.run(f"{self._kind} {caller}", size, work, is_long)
                except NeedsMemoryError as error:
                    self.large_tasks.check(size)
                    least = error.needed
