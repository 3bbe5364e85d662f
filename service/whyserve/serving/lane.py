"""A queue for long computations that run one at a time, and stop when nobody waits for them."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

from whyserve.errors import BusyError
from whyserve.progress import Progress

Result = TypeVar("Result")


class Lane:
    """One compute thread. A cancelled job keeps it until its next progress report, so jobs never overlap."""

    def __init__(self, max_queue: int) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._free = max_queue + 1

    async def run(self, job: Callable[[Progress], Result]) -> Result:
        if not self._free:
            raise BusyError("The explainer's queue is full. Retry shortly.")
        abandoned = threading.Event()

        def check(stage: str, done: int, total: int) -> None:
            if abandoned.is_set():
                raise CancelledError

        self._free -= 1
        try:
            return await asyncio.wrap_future(self._thread.submit(job, check))
        finally:
            abandoned.set()
            self._free += 1
