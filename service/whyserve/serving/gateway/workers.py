"""The threads that decode and draw, and the memory that they may take."""

import asyncio
import ctypes
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from typing import TypeVar
from weakref import WeakValueDictionary

from whyserve.core.errors import require_memory
from whyserve.serving.observability import metrics
from whyserve.serving.scheduling import FairQueue

T = TypeVar("T")


def _then_trimmed(function: Callable[[], T]) -> T:
    """glibc would keep what a thread has freed for that thread, where no budget counts it."""
    try:
        return function()
    finally:
        if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            trim(0)


class LargeTaskPool:
    """Threads for tasks that need much memory. Each waits in a fair queue for it; ordinary images never come here."""

    def __init__(self, capacity: int, threads: int) -> None:
        self._capacity = self._free = capacity
        self._idle, self._threads = threads, ThreadPoolExecutor(threads)
        self._waiting: FairQueue[Callable[[], None]] = FairQueue()
        self._most_long_tasks = max(1, threads - 1)
        self._long_tasks: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._queued, self._running = (metrics.LARGE_TASKS.labels("gateway", state) for state in ("queued", "running"))

    def check(self, size: int) -> None:
        require_memory(size, self._capacity)

    async def run(self, caller: str, size: int, function: Callable[[], T], is_long: bool = False) -> T:
        """One caller's long tasks, which go through a volume's frames, leave a thread for the others."""
        self.check(size)
        self._queued.inc()
        with ExitStack() as while_queued:
            while_queued.callback(self._queued.dec)
            own = self._long_tasks.setdefault(caller, asyncio.Semaphore(self._most_long_tasks))
            async with own if is_long else nullcontext():
                running = await self._started(caller, size, function)
                while_queued.close()
                return await running

    async def _started(self, caller: str, size: int, function: Callable[[], T]) -> asyncio.Future[T]:
        loop = asyncio.get_running_loop()
        started: asyncio.Future[asyncio.Future[T]] = loop.create_future()

        def start() -> None:
            if started.cancelled():
                return
            self._take(size, 1)
            running = self._threads.submit(_then_trimmed, function)
            # A thread cannot be stopped, so its memory is counted until it ends, whatever becomes of its caller.
            running.add_done_callback(lambda _: loop.call_soon_threadsafe(self._release, size))
            started.set_result(asyncio.wrap_future(running))

        entry = self._waiting.add(start, caller, size)
        self._start_next()
        try:
            return await started
        finally:
            if self._waiting.discard(entry):
                self._start_next()

    def _take(self, size: int, threads: int) -> None:
        self._free, self._idle = self._free - size, self._idle - threads
        self._running.inc(threads)
        metrics.MEMORY.labels("gateway", "working").set(self._capacity - self._free)

    def _release(self, size: int) -> None:
        self._take(-size, -1)
        self._start_next()

    def _start_next(self) -> None:
        while self._idle and (entry := self._waiting.peek()) and entry.cost <= self._free:
            self._waiting.pop().item()
