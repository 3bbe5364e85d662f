"""Classifying the scans of a tree, a few at a time."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from tenacity import Retrying

from whyserve.api.results import Failure, Predicted
from whyserve.api.verbs import Verbs
from whyserve.core.errors import MalformedInputError, TimedOutError, UnavailableError
from whyserve.core.retrying import retrying
from whyserve.core.storage.jobs import RETRY_WAITS
from whyserve.datasets.tree import FoundScan

_AT_ONCE = 3


def scored(model: Verbs, scans: Sequence[FoundScan], **options: Any) -> Iterator[tuple[FoundScan, Predicted | Failure]]:
    """In their order. A server that stays out of reach ends the run, since that is no fault of a scan."""

    def score(scan: FoundScan) -> Predicted | Failure:
        if scan.fault:
            return Failure(MalformedInputError(scan.fault))
        try:
            return model.predict([scan.source], **options)[0]
        except TimedOutError as error:
            return Failure(error)

    waiting: deque[tuple[FoundScan, Future[Predicted | Failure]]] = deque()
    threads = ThreadPoolExecutor(_AT_ONCE)
    try:
        for number, scan in enumerate(scans, 1):
            waiting.append((scan, threads.submit(retrying(Retrying, UnavailableError, RETRY_WAITS), score, scan)))
            while len(waiting) > (2 * _AT_ONCE if number < len(scans) else 0):
                done, result = waiting.popleft()
                yield done, result.result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
