import asyncio
import itertools
import threading

import pytest

from whyserve.errors import BusyError
from whyserve.serving.batcher import Batcher
from whyserve.serving.lane import Lane
from whyserve.serving.lines import last


def submit_all(items, **limits):
    """Each item's reciprocal or error, and the batches that were run."""
    batches = []

    def reciprocals(batch):
        batches.append(batch)
        return [1 / item for item in batch]

    async def main():
        batcher = Batcher(reciprocals, **limits)
        return await asyncio.gather(*map(batcher.submit, items), return_exceptions=True)

    return asyncio.run(main()), batches


def test_queued_items_share_passes_up_to_the_limit():
    results, batches = submit_all([1, 2, 4, 5, 8], max_batch=3, max_queue=9)
    assert (results, batches) == ([1, 0.5, 0.25, 0.2, 0.125], [[1, 2, 4], [5, 8]])


def test_a_failing_item_fails_alone():
    (first, second, third), _ = submit_all([1, 0, 2], max_batch=3, max_queue=9)
    assert (first, type(second), third) == (1, ZeroDivisionError, 0.5)


def test_a_full_batch_queue_refuses():
    results, _ = submit_all([1, 1, 1], max_batch=3, max_queue=2)
    assert list(map(type, results)) == [float, float, BusyError]


def test_a_full_lane_refuses_and_an_abandoned_job_stops_before_the_next_starts():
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
        lane = Lane(max_queue=1)
        jobs = (endless, lambda _: events.append("next"))
        first, second = (asyncio.create_task(last(lane.run(job))) for job in jobs)
        await asyncio.to_thread(started.wait)
        with pytest.raises(BusyError):
            await anext(lane.run(endless))
        first.cancel()
        await second

    asyncio.run(main())
    assert events == ["stopped", "next"]
