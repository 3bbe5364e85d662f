"""Writing a file or a folder so that a reader, or a crash, finds the old one or the whole new one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from whyserve.core.storage.scratch import scratch


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """A place to build a file or a flat folder at. If the block ends well, what is there takes the place of `path`.

    With `durable`, the contents reach the disk first, so that a power failure cannot leave them cut short.
    """

    def restore(work: Path) -> None:
        if (work / "old").exists() and not path.exists():
            (work / "old").rename(path)

    with scratch(f".{path.name}.partial-", path.parent, restore) as work:
        yield (new := work / f"new{path.suffix}")
        for file in (new.iterdir() if new.is_dir() else [new]) if durable else ():
            with file.open("ab") as stream:
                os.fsync(stream.fileno())
        if new.is_dir() and path.is_dir():  # A rename replaces a file, but not a folder that has contents.
            path.rename(work / "old")
        new.replace(path)
