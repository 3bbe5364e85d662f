import asyncio

from whyserve.core.errors import BusyError
from whyserve.serving.predictor.batcher import Batcher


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
