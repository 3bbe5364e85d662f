"""The resident memory of a process and its descendants."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

_SECONDS_BETWEEN_READINGS = 0.01


@dataclass
class Peak:
    before: int
    most: int = 0

    @property
    def rise(self) -> int:
        return self.most - self.before


def resident(root: psutil.Process) -> int:
    """Pages that they share count for each, so this is at least what a container is charged."""
    total = 0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


@contextmanager
def peak_resident(root: psutil.Process) -> Iterator[Peak]:
    peak, done = Peak(resident(root)), threading.Event()

    def watch() -> None:
        while not done.wait(_SECONDS_BETWEEN_READINGS):
            peak.most = max(peak.most, resident(root))

    (watching := threading.Thread(target=watch)).start()
    try:
        yield peak
    finally:
        done.set()
        watching.join()
