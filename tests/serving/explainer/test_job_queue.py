import asyncio
import itertools
import threading

import pytest

from whyserve.errors import BusyError
from whyserve.serving.explainer.job_queue import JobQueue
from whyserve.serving.transport.lines import last


def test_a_full_queue_refuses_and_an_abandoned_job_stops_before_the_next_starts():
    started, events = threading.Event(), []

    def endless(progress):
        started.set()
        try:
            for step in itertools.islice(itertools.count(), 6000):
                progress("stage", step, 0)
                threading.Event().wait(0.01)
            events.append("ran out")
        finally:
            events.append("stopped")

    async def main():
        queue = JobQueue(max_queue=1)
        jobs = (endless, lambda _: events.append("next"))
        first, second = (asyncio.create_task(last(queue.run(job))) for job in jobs)
        await asyncio.to_thread(started.wait)
        with pytest.raises(BusyError):
            await anext(queue.run(endless))
        first.cancel()
        await second

    asyncio.run(main())
    assert events == ["stopped", "next"]
