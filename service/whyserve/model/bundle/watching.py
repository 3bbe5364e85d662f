"""The bundles that WHYSERVE_MODELS names, as they are on disk now."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from whyserve.core.errors import WhyserveError
from whyserve.model.bundle.catalogue import shipped
from whyserve.model.bundle.manifest import MANIFEST
from whyserve.model.bundle.reading import Bundle, locate, open_bundle

Stamp = dict[str, tuple[int, int, int]]  # each file's time of change, size and inode


@dataclass
class WatchedFolder:
    stamp: Stamp
    is_named: bool  # by itself, and not found in a folder of bundles
    bundle: Bundle | None = None
    fault: WhyserveError | None = None

    @property
    def written(self) -> int:
        return self.stamp.get(MANIFEST, (0,))[0]


class FolderWatcher:
    """An entry is a shipped name, a bundle's folder, or a folder with bundles up to two levels down.

    Links are followed anew at each scan, so pointing one elsewhere changes the bundle.
    """

    def __init__(self, entries: Sequence[str]) -> None:
        self.folders = [locate(each) for each in entries] or list(shipped(MANIFEST).values())
        self._collections = {each for each in self.folders if not (each / MANIFEST).exists() and _bundles_in(each)}
        self.known: dict[Path, WatchedFolder] = {}
        self._absent: set[Path] = set()

    def scan(self) -> dict[Path, WatchedFolder]:
        """Only a folder whose files have changed is read again."""
        listed: dict[Path, bool] = {}
        for folder in self.folders:
            listed |= dict.fromkeys(_bundles_in(folder), False) if folder in self._collections else {folder: True}
        # A folder that is being replaced is absent for a moment. One that still exists is being written.
        absent = self.known.keys() - listed.keys()
        kept = {each: self.known[each] for each in absent if each not in self._absent or _stamp(each)}
        self._absent = absent
        self.known = kept | {folder: self._current(folder, is_named) for folder, is_named in listed.items()}
        return self.known

    def _current(self, folder: Path, is_named: bool) -> WatchedFolder:
        source = WatchedFolder(_stamp(folder), is_named)
        if (known := self.known.get(folder)) and known.stamp == source.stamp:
            return known
        try:
            source.bundle = open_bundle(folder)
        except WhyserveError as error:
            source.fault = error
        return source


def _bundles_in(folder: Path) -> list[Path]:
    """Hidden folders are where bundles are built."""
    with suppress(OSError):
        return sorted(path.parent for depth in (1, 2) for path in folder.glob("[!.]*/" * depth + MANIFEST))
    return []


def _stamp(folder: Path) -> Stamp:
    with suppress(OSError), os.scandir(folder) as entries:
        facts = {entry.name: entry.stat() for entry in entries}
        return {name: (each.st_mtime_ns, each.st_size, each.st_ino) for name, each in facts.items()}
    return {}
