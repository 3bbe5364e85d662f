"""Running many small jobs: in parallel, with retries, and with each result kept on disk."""

import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tenacity import Retrying

from whyserve.core.errors import BusyError, TimedOutError, UnavailableError
from whyserve.core.retrying import retrying
from whyserve.core.storage.atomic import replacing
from whyserve.core.types import Progress

Arrays = dict[str, NDArray[Any]]

RETRY_WAITS = (0.5, 1, 2, 4, 8, 15, 30)  # seconds; long enough for a replica to be replaced


class ResumableJobs:
    """A folder of finished jobs. Its name must stand for everything that their results depend on."""

    def __init__(self, folder: Path, parallel: int, progress: Progress) -> None:
        self._folder = folder
        self._parallel = parallel
        self._progress = progress
        self._stopping = threading.Event()
        self.reused = 0

    def run(self, stage: str, job: Callable[[int], Arrays], rows: list[int]) -> Iterator[Arrays]:
        """Do the jobs that have no result yet. Returns all results in order, read one at a time."""
        self._folder.mkdir(parents=True, exist_ok=True)
        paths = {row: self._folder / f"{job.__name__}-{row}.npz" for row in rows}
        missing = [row for row in rows if _load(paths[row]) is None]
        self.reused += len(rows) - len(missing)
        with ThreadPoolExecutor(self._parallel) as pool:
            futures = [pool.submit(self._do, job, row, paths[row]) for row in missing]
            try:
                for done, future in enumerate(as_completed(futures), len(rows) - len(missing) + 1):
                    future.result()
                    self._progress(stage, done, len(rows))
            except BaseException:
                self._stopping.set()
                pool.shutdown(cancel_futures=True)
                raise
        return (_read(paths[row]) for row in rows)

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _do(self, job: Callable[[int], Arrays], row: int, path: Path) -> None:
        passing = (BusyError, UnavailableError, TimedOutError)
        arrays: dict[str, Any] = retrying(Retrying, passing, RETRY_WAITS, sleep=self._pause)(job, row)
        with replacing(path, durable=False) as partial:
            np.savez(partial, **arrays)

    def _pause(self, seconds: float) -> None:
        if self._stopping.wait(seconds):
            raise CancelledError


def _read(path: Path) -> Arrays:
    with np.load(path) as archive:
        return dict(archive)


def _load(path: Path) -> Arrays | None:
    try:
        return _read(path)
    except Exception:  # Absent, or cut short by a power failure: do it again.
        return None
