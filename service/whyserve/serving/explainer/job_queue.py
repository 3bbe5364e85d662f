"""A queue for long computations that run one at a time, and stop when nobody waits for them."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

from whyserve.schema.progress import Progress
from whyserve.schema.stream import progress_line
from whyserve.serving.observability import metrics
from whyserve.serving.scheduling import FairQueue, Places
from whyserve.serving.transport.lines import ACCEPTED, Lines

_POLL_SECONDS = 0.2
# A line goes out this often even when nothing has changed, so that no proxy takes the connection for idle.
HEARTBEAT_SECONDS = 1.0


class _Job:
    def __init__(self, work: Callable[[Progress], bytes]) -> None:
        self.work, self.arrived, self.abandoned = work, time.monotonic(), threading.Event()
        self.latest = "queued", 0, 1
        self.outcome: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()

    def report(self, stage: str, done: int, total: int) -> None:
        self.latest = stage, done, total
        if self.abandoned.is_set():
            raise CancelledError


class JobQueue:
    """One compute thread. A cancelled job keeps it until its next progress report, so jobs never overlap."""

    def __init__(self, max_queue: int, thread: ThreadPoolExecutor | None = None) -> None:
        self._thread = thread or ThreadPoolExecutor(1)
        self._places = Places(max_queue + 1, "explainer")
        self._waiting: FairQueue[_Job] = FairQueue()
        self._is_busy = False

    async def run(self, work: Callable[[Progress], bytes], caller: str, seconds: float) -> Lines:
        """Lines of progress, then what the work returned. `seconds` is its estimated time."""
        with self._places.taken(caller), self._queued(job := _Job(work), caller, seconds):
            yield ACCEPTED
            sent, due = None, 0.0
            while not job.outcome.done():
                if job.latest != sent or time.monotonic() >= due:
                    sent, due = job.latest, time.monotonic() + HEARTBEAT_SECONDS
                    yield progress_line(*sent)
                await asyncio.wait([job.outcome], timeout=_POLL_SECONDS)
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

        self._thread.submit(job.work, job.report).add_done_callback(
            lambda done: loop.call_soon_threadsafe(finish, done)
        )


def _count(state: str, jobs: int, seconds: float) -> None:
    metrics.WORK.labels("explainer", state).inc(jobs)
    # Sums of whole 1024ths are exact, so the gauge returns to zero.
    metrics.WORK_SECONDS.labels("explainer", state).inc(jobs * round(seconds * 1024) / 1024)
