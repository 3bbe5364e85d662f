"""A queue for long computations that run one at a time, and stop when nobody waits for them."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor

from whyserve.errors import BusyError
from whyserve.schema.progress import Progress
from whyserve.schema.stream import progress_line
from whyserve.serving.observability import metrics
from whyserve.serving.transport.lines import ACCEPTED, Lines

_POLL_SECONDS = 0.2
# A line goes out this often even when nothing has changed, so that no proxy takes the connection for idle.
HEARTBEAT_SECONDS = 1.0


class JobQueue:
    """One compute thread. A cancelled job keeps it until its next progress report, so jobs never overlap."""

    def __init__(self, max_queue: int, thread: ThreadPoolExecutor | None = None) -> None:
        self._thread = thread or ThreadPoolExecutor(1)
        self._free = max_queue + 1
        self._queued, self._running = (metrics.WORK.labels("explainer", state) for state in ("queued", "running"))

    async def run(self, job: Callable[[Progress], bytes]) -> Lines:
        """Lines of progress, then what the job returned."""
        if not self._free:
            raise BusyError("The explainer's queue is full. Retry shortly.")
        abandoned, arrived, latest = threading.Event(), time.monotonic(), ("queued", 0, 1)

        def report(stage: str, done: int, total: int) -> None:
            nonlocal latest
            latest = stage, done, total
            if abandoned.is_set():
                raise CancelledError

        def compute() -> bytes:
            self._queued.dec()
            metrics.STAGES.labels("explainer", "queued").observe(time.monotonic() - arrived)
            with self._running.track_inprogress():
                return job(report)

        self._free -= 1
        self._queued.inc()
        submitted = self._thread.submit(compute)
        outcome = asyncio.wrap_future(submitted)
        try:
            yield ACCEPTED
            sent, due = None, 0.0
            while not outcome.done():
                if latest != sent or time.monotonic() >= due:
                    sent, due = latest, time.monotonic() + HEARTBEAT_SECONDS
                    yield progress_line(*sent)
                await asyncio.wait([outcome], timeout=_POLL_SECONDS)
        finally:
            abandoned.set()
            if submitted.cancel():
                self._queued.dec()
            outcome.cancel()
            self._free += 1
        yield outcome.result()
