"""Temporary folders that are cleared away even after their process was killed: by the next that makes one there."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_LOCK, _CLAIMED = ".lock", ".claimed"


@contextmanager
def scratch(
    prefix: str, parent: Path | None = None, rescue: Callable[[Path], None] = lambda folder: None
) -> Iterator[Path]:
    """The owner holds a lock, which the system drops when it dies. `rescue` sees each folder before it is removed."""
    parent = parent or Path(tempfile.gettempdir())
    parent.mkdir(parents=True, exist_ok=True)
    for name in os.listdir(parent):  # noqa: PTH208  A spool has thousands, and a Path for each is slow.
        if name.startswith(prefix):
            with suppress(OSError):  # Also raised where its owner lives.
                _clear_if_abandoned(parent / name, rescue)
    folder, owner = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)), os.getpid()
    lock = FileLock(folder / _LOCK, thread_local=False)
    try:
        with suppress(NotImplementedError):  # Without locks, nothing is claimed, and so nothing is cleared.
            lock.acquire()
            (folder / _CLAIMED).touch()
        yield folder
    finally:
        if os.getpid() == owner:  # A forked worker must not take the folder from its parent.
            rescue(folder)
            lock.release()
            shutil.rmtree(folder, ignore_errors=True)


def _clear_if_abandoned(folder: Path, rescue: Callable[[Path], None]) -> None:
    if not folder.is_symlink() and (folder / _CLAIMED).exists():
        with FileLock(folder / _LOCK, timeout=0):
            rescue(folder)
        shutil.rmtree(folder)
