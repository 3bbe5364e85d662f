"""A queue for long computations that run one at a time, and stop when nobody waits for them."""

import asyncio
import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

from whyserve.core.stream import progress_line
from whyserve.core.types import Progress
from whyserve.serving.observability import metrics
from whyserve.serving.scheduling import FairQueue, QueueSlots
from whyserve.serving.transport.lines import ACCEPTED, Lines

_POLL_SECONDS = 0.2
# A line goes out this often even when nothing has changed, so that no proxy takes the connection for idle.
HEARTBEAT_SECONDS = 1.0

Work = Callable[[Progress, Callable[[bytes], None]], bytes]


class _Job:
    def __init__(self, work: Work) -> None:
        self.work, self.arrived, self.abandoned = work, time.monotonic(), threading.Event()
        self.latest = "queued", 0, 1
        self._loop, self.has_news = asyncio.get_running_loop(), asyncio.Event()
        self.parts: deque[bytes] = deque()
        self.outcome: asyncio.Future[bytes] = self._loop.create_future()
        self.outcome.add_done_callback(lambda _: self.has_news.set())

    def publish(self, line: bytes) -> None:
        self.parts.append(line)
        self._loop.call_soon_threadsafe(self.has_news.set)

    def report(self, stage: str, done: int, total: int) -> None:
        self.latest = stage, done, total
        if self.abandoned.is_set():
            raise CancelledError


class JobQueue:
    """One compute thread. A cancelled job keeps it until its next progress report, so jobs never overlap."""

    def __init__(self, max_queue: int, thread: ThreadPoolExecutor | None = None) -> None:
        self._thread = thread or ThreadPoolExecutor(1)
        self._slots = QueueSlots(max_queue + 1, "explainer")
        self._waiting: FairQueue[_Job] = FairQueue()
        self._is_busy = False

    async def run(self, work: Work, caller: str, seconds: float) -> Lines:
        """Lines of progress and what the work publishes, then what it returns. `seconds` is its estimated time."""
        with self._slots.taken(caller), self._queued(job := _Job(work), caller, seconds):
            yield ACCEPTED
            sent, due = None, 0.0
            while job.parts or not job.outcome.done():
                if job.parts:
                    yield job.parts.popleft()
                    continue
                if job.latest != sent or time.monotonic() >= due:
                    sent, due = job.latest, time.monotonic() + HEARTBEAT_SECONDS
                    yield progress_line(*sent)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await job.has_news.wait()
                job.has_news.clear()
        yield job.outcome.result()

    @contextlib.contextmanager
    def _queued(self, job: _Job, caller: str, seconds: float) -> Iterator[None]:
        entry = self._waiting.add(job, caller, seconds)
        _count("queued", 1, seconds)
        self._start_next()
        try:
            yield
        finally:
            job.abandoned.set()
            job.outcome.cancel()
            if self._waiting.discard(entry):
                _count("queued", -1, seconds)

    def _start_next(self) -> None:
        if self._is_busy or not self._waiting.peek():
            return
        entry, loop, self._is_busy = self._waiting.pop(), asyncio.get_running_loop(), True
        job = entry.item
        _count("queued", -1, entry.cost)
        _count("running", 1, entry.cost)
        metrics.STAGES.labels("explainer", "queued").observe(time.monotonic() - job.arrived)

        def finish(done: Future[bytes]) -> None:
            _count("running", -1, entry.cost)
            with contextlib.suppress(asyncio.InvalidStateError):  # Its caller has left.
                if error := done.exception():
                    job.outcome.set_exception(error)
                else:
                    job.outcome.set_result(done.result())
            self._is_busy = False
            self._start_next()

        self._thread.submit(job.work, job.report, job.publish).add_done_callback(
            lambda done: loop.call_soon_threadsafe(finish, done)
        )


def _count(state: str, jobs: int, seconds: float) -> None:
    metrics.WORK.labels("explainer", state).inc(jobs)
    # Sums of whole 1024ths are exact, so the gauge returns to zero.
    metrics.WORK_SECONDS.labels("explainer", state).inc(jobs * round(seconds * 1024) / 1024)
