"""An array in a file, of which only the rows that are asked for come into memory."""

import math
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from whyserve.core.types import Indices, Values


class DiskArray:
    """The file holds blocks of one shape, and `places` says which block stands where in the array.

    Unlike `numpy.memmap`, it takes a subset without copying, and what it has read does not stay resident.
    """

    def __init__(self, file: IO[bytes], block: tuple[int, ...], dtype: DTypeLike, places: Indices) -> None:
        self._file, self._block, self._places = file, block, places
        self.shape, self.dtype = (*places.shape, *block), np.dtype(dtype)

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Values:
        """The index is for the axes of `places`."""
        places = np.asarray(self._places[index])
        blocks = np.empty((places.size, math.prod(self._block)), self.dtype)
        for place, block in zip(places.ravel().tolist(), blocks, strict=True):
            self._file.seek(place * block.nbytes)
            self._file.readinto(block.data)  # type: ignore[attr-defined]
        return blocks.reshape(*places.shape, *self._block)

    def __iter__(self) -> Iterator[Values]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: None = None, copy: None = None) -> Values:
        return self[:]

    def subset(self, rows: Any) -> "DiskArray":
        return DiskArray(self._file, self._block, self.dtype, self._places[rows])
