"""The node's folder: the scans that it has acknowledged, until their results are delivered.

    receiving/SCAN/NUMBER_INSTANCE.dcm     and `open-*`, one for each association that has not been released
    working/SCAN.ID/NUMBER_INSTANCE.dcm    and `results/`, once they are made
    delivered/SCAN                         the instances that were assessed

SCAN and INSTANCE are hashes of UIDs. Every step is one rename, so a kill at any moment loses nothing.
"""

import hashlib
import os
import shutil
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from filelock import FileLock, Timeout

from whyserve.errors import BusyError, ConfigurationError
from whyserve.pacs import metrics
from whyserve.storage.atomic import replacing

_MEMORY_SECONDS = 30 * 86_400  # how long a delivered scan is known again
_ROOM_FOR_RESULTS = 64 * 2**20  # A disk that scans had filled could never be emptied.
_PARTS = ("receiving", "working", "delivered", "leaving")


def digest(*texts: str) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Job:
    """A scan that takes no more instances."""

    folder: Path

    @property
    def scan(self) -> str:
        return self.folder.name.partition(".")[0]

    @property
    def files(self) -> list[Path]:
        return sorted(self.folder.glob("*.dcm"))

    @property
    def instances(self) -> set[str]:
        return {path.stem.partition("_")[2] for path in self.files}

    @property
    def was_cut_off(self) -> bool:
        return any(self.folder.glob("open-*"))

    @property
    def results(self) -> list[Path]:
        return sorted((self.folder / "results").glob("*"))

    def keep(self, results: Sequence[bytes]) -> None:
        """Every attempt to deliver then sends the same objects."""
        with replacing(self.folder / "results") as new:
            new.mkdir()
            for number, data in enumerate(results):
                (new / str(number)).write_bytes(data)
        _sync(self.folder)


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
        self._used = sum(path.stat().st_size for path in folder.glob("*/*/*.dcm"))
        self._live: dict[str, set[str]] = {}  # each open association's scans
        self._refused: dict[str, set[str]] = {}
        # A sender gets its full time to come back, however long the node was down.
        self._started = time.time()

    def add(self, scan: str, instance: str, number: int | None, data: bytes, association: str | None) -> None:
        """When this returns, the file survives a power failure. With no association, the scan is this one file."""
        folder = self._receiving / scan
        with self._lock:
            earlier = next(folder.glob(f"*_{instance}.dcm"), None)
            growth = len(data) - (earlier.stat().st_size if earlier else 0)
            if (
                self._used + growth > self._limit
                or shutil.disk_usage(self._receiving).free < len(data) + _ROOM_FOR_RESULTS
            ):
                raise BusyError("The spool is full.")
            if not folder.exists():
                folder.mkdir()
                _sync(self._receiving)
            (folder / ("whole" if association is None else f"open-{association}")).touch()
            if association:
                self._live.setdefault(association, set()).add(scan)
            with replacing(earlier or folder / f"{'' if number is None else number}_{instance}.dcm") as new:
                new.write_bytes(data)
            _sync(folder)
            self._used += growth

    def refuse(self, scan: str, association: str) -> None:
        """What this association brings of the scan is not all of it, however it ends."""
        with self._lock:
            self._refused.setdefault(association, set()).add(scan)

    def close(self, association: str, was_released: bool) -> None:
        """A sender that ends in good order has also made up for those that were cut off before it."""
        with self._lock:
            scans, refused = self._live.pop(association, set()), self._refused.pop(association, set())
            for scan in scans - refused if was_released else ():
                for marker in (self._receiving / scan).glob("open-*"):
                    if marker.name.removeprefix("open-") not in self._live:
                        marker.unlink()
            for folder in (self._receiving / scan for scan in refused):
                if folder.exists():
                    with suppress(OSError):
                        (folder / f"open-{association}").touch()

    def jobs(self, quiet: float, incomplete: float) -> list[Job]:
        """The scans that are whole, or have waited long enough, oldest first."""
        with self._lock:
            for folder in list(self._receiving.iterdir()):
                if self._is_due(Job(folder), quiet, incomplete):
                    folder.rename(self._working / f"{folder.name}.{time.time_ns()}")
        return sorted(map(Job, self._working.iterdir()), key=lambda job: job.folder.suffix)

    def assessed(self, scan: str) -> set[str]:
        record = self._delivered / scan
        return set(record.read_text().split()) if record.exists() else set()

    def finish(self, job: Job, was_assessed: bool) -> None:
        if was_assessed:
            with replacing(self._delivered / job.scan) as new:
                new.write_text("\n".join(job.instances))
            _sync(self._delivered)
        size = sum(path.stat().st_size for path in job.files)
        with self._lock:
            leaving = job.folder.rename(self._leaving / uuid.uuid4().hex)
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

    def _is_due(self, job: Job, quiet: float, incomplete: float) -> bool:
        waited = time.time() - max(job.folder.stat().st_mtime, self._started)
        if (job.folder / "whole").exists():
            return True
        if waited < quiet or any(job.scan in scans for scans in self._live.values()):
            return False
        numbers = sorted(int(text) for path in job.files if (text := path.stem.partition("_")[0]))
        has_gaps = bool(numbers) and (numbers[0] > 1 or any(after - before > 1 for before, after in pairwise(numbers)))
        known = self.assessed(job.scan)
        is_a_part = not (job.instances >= known or job.instances <= known)
        return waited >= incomplete or not (job.was_cut_off or has_gaps or is_a_part)


def _sync(folder: Path) -> None:
    """A new name is safe only once its folder is."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
