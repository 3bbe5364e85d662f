"""Request coalescing: predictions share their calls to the runner, since a call costs more than a small model does."""

import asyncio
from contextlib import aclosing

from whyserve.core.errors import UnavailableError
from whyserve.serving.transport.lines import Runner
from whyserve.serving.transport.wire import Answer

_LONGEST_WAIT_SECONDS = 0.02
_FULL_CALL_BYTES = 4 * 2**20

_Pending = tuple[bytes, asyncio.Future[bytes]]  # a job, and its answer


class Coalescer:
    """A job is sent at once if no call is under way. Otherwise it waits briefly for others.

    It never waits long for an earlier call to end: work held back here could reach no other replica, and the
    runners' autoscaler would not see it.
    """

    def __init__(self, run: Runner, most_jobs: int) -> None:
        self._run = run
        self._most_jobs = most_jobs
        self._waiting: list[_Pending] = []
        self._calls: set[asyncio.Task[None]] = set()
        self._timer: asyncio.TimerHandle | None = None

    async def send(self, job: bytes) -> Answer:
        return Answer.of(await self._enqueue(job, False))

    async def send_all(self, jobs: list[bytes]) -> list[Answer]:
        answers = [self._enqueue(job, at + 1 < len(jobs)) for at, job in enumerate(jobs)]
        return list(map(Answer.of, await asyncio.gather(*answers)))

    def _enqueue(self, job: bytes, more_follow: bool) -> asyncio.Future[bytes]:
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[bytes] = loop.create_future()
        self._waiting.append((job, answer))
        size = sum(len(each) for each, _ in self._waiting)
        if len(self._waiting) >= self._most_jobs or size > _FULL_CALL_BYTES or not (self._calls or more_follow):
            self._flush()
        elif self._timer is None:
            self._timer = loop.call_later(_LONGEST_WAIT_SECONDS, self._flush)
        return answer

    def _flush(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        pending, self._waiting, self._timer = [each for each in self._waiting if not each[1].done()], [], None
        if pending:
            call = asyncio.create_task(self._call(pending))
            self._calls.add(call)
            call.add_done_callback(self._calls.discard)

    async def _call(self, pending: list[_Pending]) -> None:
        failure: Exception = UnavailableError("The predictor left a request unanswered. Retry shortly.")
        answers = (answer for _, answer in pending)
        try:
            async with aclosing(self._run(b"".join(job for job, _ in pending))) as lines:
                await anext(lines)
                async for line in lines:
                    if not (answer := next(answers)).done():
                        answer.set_result(line)
        except Exception as error:
            failure = error
        for answer in answers:
            if not answer.done():
                answer.set_exception(failure)
        self._calls.discard(asyncio.current_task())
        if not self._calls:
            self._flush()
