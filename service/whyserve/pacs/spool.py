"""The node's folder: the scans that it has acknowledged, until their results are delivered.

    receiving/SCAN/NUMBER_INSTANCE.dcm     and `open-*`, one for each association that has not ended in good order;
                                           and `refused-INSTANCE`, until that instance is sent again
    working/SCAN.ID/NUMBER_INSTANCE.dcm    and `results-MODEL/` once they are made, `sent-MODEL-KIND` for each that the
                                           archive has stored, and `done-MODEL` in the end
    delivered/SCAN                         its `History`

SCAN, INSTANCE and MODEL are hashes. Every step is one rename, so a kill at any moment loses nothing.
"""

import shutil
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from whyserve.core.errors import BusyError, ConfigurationError
from whyserve.core.storage.atomic import replacing
from whyserve.pacs import metrics
from whyserve.pacs.history import History
from whyserve.pacs.migrations import history_from_list
from whyserve.pacs.scan import SpooledScan, digest, size_of, sync

_MEMORY_SECONDS = 30 * 86_400  # how long a delivered scan is known again
_ROOM_FOR_RESULTS = 64 * 2**20  # A disk that scans had filled could never be emptied.
_SCANS_SHARE = 7 / 8  # of the limit. The rest is left for results, without which no scan could leave.
_PARTS = ("receiving", "working", "delivered", "leaving")


class Spool:
    """Threads may share it."""

    def __init__(self, folder: Path, limit: int) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if foreign := {entry.name for entry in folder.iterdir()} - {*_PARTS, "lock", "lost+found"}:
            raise ConfigurationError(
                f"{folder} holds other files, such as {min(foreign)}. Give the spool its own folder."
            )
        self._claim = FileLock(folder / "lock", thread_local=False)
        try:
            self._claim.acquire(blocking=False)
        except Timeout:
            raise ConfigurationError(f"Another node is using the spool {folder}. Give each its own.") from None
        self._receiving, self._working, self._delivered, self._leaving = parts = [folder / name for name in _PARTS]
        shutil.rmtree(self._leaving, ignore_errors=True)
        for part in parts:
            part.mkdir(mode=0o700, exist_ok=True)
        for partial in list(folder.glob("**/.*.partial-*")):
            shutil.rmtree(partial)
        self._limit, self._lock = limit, threading.Lock()
        self._used = size_of(self._receiving) + size_of(self._working)
        self._live: dict[str, set[str]] = {}  # each open association's scans
        self._partial: dict[Path, float] = {}  # the folders that were not whole, and when each had last changed
        # A sender gets its full time to come back, however long the node was down.
        self._started = time.time()

    def add(self, scan: str, instance: str, number: int | None, data: bytes, association: str | None) -> None:
        """When this returns, the file survives a power failure. With no association, the scan is this one file."""
        folder = self._receiving / scan
        with self._lock:
            earlier = next(folder.glob(f"*_{instance}.dcm"), None)
            growth = len(data) - (earlier.stat().st_size if earlier else 0)
            if (
                self._used + growth > _SCANS_SHARE * self._limit
                or shutil.disk_usage(self._receiving).free < len(data) + _ROOM_FOR_RESULTS
            ):
                raise BusyError("The spool is full.")
            if not folder.exists():
                folder.mkdir()
                sync(self._receiving)
            (folder / ("whole" if association is None else f"open-{association}")).touch()
            if association:
                self._live.setdefault(association, set()).add(scan)
            with replacing(earlier or folder / f"{'' if number is None else number}_{instance}.dcm") as new:
                new.write_bytes(data)
            (folder / f"refused-{instance}").unlink(missing_ok=True)
            sync(folder)
            self._used += growth

    def refuse(self, scan: str, instance: str) -> None:
        """The scan is not whole until this instance is sent again."""
        folder = self._receiving / scan
        with self._lock, suppress(OSError):
            folder.mkdir(exist_ok=True)
            if not any(folder.glob(f"*_{instance}.dcm")):
                (folder / f"refused-{instance}").touch()
                sync(folder)

    def close(self, association: str, in_good_order: bool) -> None:
        """A sender that ends in good order has also made up for those that were cut off before it."""
        with self._lock:
            scans = self._live.pop(association, set())
            for scan in scans if in_good_order else ():
                for marker in (self._receiving / scan).glob("open-*"):
                    if marker.name.removeprefix("open-") not in self._live:
                        marker.unlink()

    def jobs(
        self, quiet: float, incomplete: float, is_whole: Callable[[SpooledScan], bool] = lambda job: True
    ) -> list[SpooledScan]:
        """The scans that are whole, or have waited long enough, oldest first.

        `is_whole` reads headers. So it runs outside the lock, and only once for each state of a folder.
        """
        waiting = {}
        for folder in list(self._receiving.iterdir()):
            job, changed = SpooledScan(folder), folder.stat().st_mtime
            waited = time.time() - max(changed, self._started)
            if not job.is_one_file and (waited < quiet or self._is_live(job.scan)):
                continue
            if job.is_one_file or waited >= incomplete or (self._partial.get(folder) != changed and is_whole(job)):
                with self._lock:
                    if folder.stat().st_mtime == changed:
                        folder.rename(self._working / f"{folder.name}.{time.time_ns()}")
            else:
                waiting[folder] = changed
        self._partial = waiting
        return sorted(map(SpooledScan, self._working.iterdir()), key=lambda job: job.folder.suffix)

    def history(self, scan: str, first_model: str) -> History:
        """A record that names no model is taken for the `first_model`'s."""
        if not (record := self._delivered / scan).exists():
            return History()
        if (text := record.read_text()).startswith("{"):
            return History.model_validate_json(text)
        return history_from_list(record, digest(*sorted(text.split())), first_model)

    def remember(self, scan: str, history: History) -> None:
        with replacing(self._delivered / scan) as new:
            new.write_text(history.model_dump_json())
        sync(self._delivered)

    def require_room_for_results(self) -> None:
        """Only results can fill the last of the limit, and so some are waiting whose delivery will make room."""
        if self._used >= self._limit and any(self._working.glob("*/results-*")):
            raise BusyError("Results that the destination has not taken fill the spool. Raise spool_bytes to go on.")

    def keep_results(self, job: SpooledScan, model: str, results: Sequence[bytes]) -> None:
        job.keep(model, results)
        with self._lock:
            self._used += sum(map(len, results))

    def mark_done(self, job: SpooledScan, model: str) -> None:
        job.mark_done(model)
        if (results := job.results_folder(model)).exists():
            self._remove(results)

    def finish(self, job: SpooledScan) -> None:
        self._remove(job.folder)

    def _remove(self, folder: Path) -> None:
        size = size_of(folder)
        with self._lock:
            leaving = folder.rename(self._leaving / uuid.uuid4().hex)
            self._used -= size
        shutil.rmtree(leaving)

    def forget_old(self) -> None:
        for record in self._delivered.iterdir():
            if time.time() - record.stat().st_mtime > _MEMORY_SECONDS:
                record.unlink()

    def export_metrics(self) -> None:
        metrics.SPOOL_BYTES.set_function(lambda: self._used)
        metrics.WAITING.set_function(lambda: sum(1 for _ in self._ages()))
        metrics.OLDEST.set_function(lambda: max(self._ages(), default=0))

    def _ages(self) -> Iterator[float]:
        """A scan counts until its last file is gone. The parts are read in the order of its moves, to miss none."""
        for part in (self._receiving, self._working, self._leaving):
            for folder in part.iterdir():
                try:
                    yield time.time() - folder.stat().st_mtime
                except FileNotFoundError:
                    continue

    def _is_live(self, scan: str) -> bool:
        with self._lock:
            return any(scan in scans for scans in self._live.values())
