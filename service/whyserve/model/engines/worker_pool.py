"""A pool of threads that run batches side by side on a CPU.

A small network's operations are too short to share out well: the cores spend much of their time waiting for
each other, and for Python. So each core takes whole batches instead. This matters most in a server, where several
threads use PyTorch: OpenMP then puts its workers to sleep between operations.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_WORKERS = 8  # Each holds a batch's memory.


def cpu_workers() -> int:
    return min(torch.get_num_threads(), _MOST_WORKERS)


def in_order(function: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Generator[Result, None, None]:
    """`map`, with a bounded number of items under way. Once it is closed, none is still running."""
    if workers == 1:
        yield from map(function, items)
        return
    pool = _pool(workers, torch.get_num_threads())
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        wait([future for future in pending if not future.cancel()])


@cache
def _pool(workers: int, threads: int) -> ThreadPoolExecutor:
    all_started = threading.Barrier(workers)

    def take_share(_: int) -> None:
        torch.get_num_threads()  # A thread's first call would otherwise overwrite the next line's value.
        torch.set_num_threads(max(1, threads // workers))
        all_started.wait()

    pool = ThreadPoolExecutor(workers)
    list(pool.map(take_share, range(workers)))
    torch.set_num_threads(threads)  # Each call also sets what later threads start with.
    return pool


if hasattr(os, "register_at_fork"):  # A child has none of its parent's threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
