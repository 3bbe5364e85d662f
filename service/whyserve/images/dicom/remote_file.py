"""A file that another process holds, read a part at a time. A helper then needs no copy of a large scan."""

import io
from collections.abc import Callable
from functools import lru_cache
from typing import Self

Fetch = Callable[[int, int], bytes]  # from a start, up to a length

# A parser reads a few bytes at a time, so those come by whole pages. The pages that are kept cover the headers of all
# of a compressed file's frames, which are walked again for each frame.
_PAGE, _PAGES_KEPT = 2**13, 4096


class RemoteFile(io.BufferedIOBase):
    def __init__(self, fetch: Fetch, size: int) -> None:
        self._fetch, self.size, self._at = fetch, size, 0
        self._page = lru_cache(_PAGES_KEPT)(lambda number: fetch(number * _PAGE, _PAGE))

    def from_here(self, start: int) -> Self:
        """The rest of the file, as a file with a position of its own."""
        return type(self)(lambda at, length: self._fetch(start + at, length), self.size - start)

    def read(self, size: int | None = -1) -> bytes:
        start, left = self._at, max(0, self.size - self._at)
        length = left if size is None or size < 0 else min(size, left)
        self._at += length
        if not length:
            return b""
        number, offset = divmod(start, _PAGE)
        return self._page(number)[offset : offset + length] if offset + length <= _PAGE else self._fetch(start, length)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self.size)[whence])
        return self._at

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
