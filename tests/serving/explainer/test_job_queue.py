import asyncio
import itertools
import threading

import pytest

from whyserve.core.errors import BusyError
from whyserve.serving.explainer.job_queue import JobQueue
from whyserve.serving.observability.metrics import WORK_SECONDS
from whyserve.serving.transport.lines import last


def test_a_full_queue_refuses_and_an_abandoned_job_stops_before_the_next_starts():
    started, events = threading.Event(), []

    def endless(progress, publish):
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
        jobs = (endless, lambda *_: events.append("next"))
        first, second = (asyncio.create_task(last(queue.run(job, "a", 1))) for job in jobs)
        await asyncio.to_thread(started.wait)
        with pytest.raises(BusyError):
            await anext(queue.run(endless, "b", 1))
        first.cancel()
        await second

    asyncio.run(main())
    assert events == ["stopped", "next"]


def test_a_light_job_waits_only_for_the_running_one_and_the_gauge_shows_the_queued_work():
    release, order = threading.Event(), []

    def queued_seconds():
        return {each.labels["state"]: each.value for each in WORK_SECONDS.collect()[0].samples}["queued"]

    async def main():
        queue, jobs = JobQueue(max_queue=8), []
        for name, seconds in (("running", 9), ("heavy", 9), ("heavy", 9), ("light", 0.25)):
            jobs.append(queue.run(lambda *_, name=name: release.wait() and order.append(name), "a", seconds))
            await anext(jobs[-1])
        assert queued_seconds() == 18.25
        release.set()
        await asyncio.gather(*map(last, jobs))
        assert queued_seconds() == 0

    asyncio.run(main())
    assert order == ["running", "light", "heavy", "heavy"]
