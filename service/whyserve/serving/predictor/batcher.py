"""Batching without waiting: each pass takes whatever queued up during the last.

BentoML's own batcher has an unbounded queue, stays slow after a burst, and fails a whole batch with
one item's error.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from whyserve.core.errors import BusyError
from whyserve.serving.observability import metrics

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    """Runs `function` in a thread, on one batch at a time."""

    def __init__(self, function: Callable[[list[Item]], Sequence[Result]], max_batch: int, max_queue: int) -> None:
        self._function = function
        self._max_batch = max_batch
        self._max_queue = max_queue
        self._queue: deque[tuple[Item, asyncio.Future[Result]]] = deque()
        self._worker: asyncio.Task[None] | None = None
        self._queued, self._running = (metrics.WORK.labels("predictor", state) for state in ("queued", "running"))

    async def submit(self, item: Item) -> Result:
        if len(self._queue) >= self._max_queue:
            raise BusyError("The predictor's queue is full. Retry shortly.")
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._queue.append((item, future))
        self._queued.inc()
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._drain())
        return await future

    async def _drain(self) -> None:
        while self._queue:
            taken = [self._queue.popleft() for _ in range(min(self._max_batch, len(self._queue)))]
            self._queued.dec(len(taken))
            if batch := [(item, future) for item, future in taken if not future.cancelled()]:
                self._running.inc(len(batch))
                await self._run(batch)
                self._running.dec(len(batch))

    async def _run(self, batch: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        try:
            results = await asyncio.to_thread(self._function, [item for item, _ in batch])
        except Exception as error:
            if len(batch) > 1:  # Find the item at fault, and answer the others.
                for entry in batch:
                    await self._run([entry])
            elif not batch[0][1].cancelled():
                batch[0][1].set_exception(error)
            return
        for (_, future), result in zip(batch, results, strict=True):
            if not future.cancelled():
                future.set_result(result)
