"""What NIfTI, NRRD and MetaImage share: a block of voxels with an affine, read as slices."""

import io
import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from whyserve.core.errors import NotAnImageError, WhyserveError, require_memory
from whyserve.core.types import Floats, Values
from whyserve.images.geometry import TURNS, VIEWS
from whyserve.images.image import Grid, Image
from whyserve.images.readers.base import Images, Reader, ReadOptions, Stacks, corrupt, image_of

_THICK, _FEW = 1.5, 1 / 4  # Slices are this much thicker than their pixels are wide, or this few beside their sides.
_PIECE = 2**16


@dataclass(frozen=True)
class Header:
    """Where a file's voxels are, and what they mean."""

    axes: dict[str, int]  # the lengths of x, y, z and of any t (volumes) and c (colours), the fastest first
    dtype: np.dtype[Any]
    affine: Floats | None
    voxels: memoryview | bytes  # they may be compressed by zlib or gzip
    is_compressed: bool
    offset: int = 0  # of the first voxel, once they are inflated
    rescale: tuple[float, float] = (1, 0)  # slope and intercept
    window: tuple[float, float] | None = None


class VoxelReader(Reader):
    """A frame is a slice in the plane of acquisition, as it is stored. Frames count as a DICOM viewer's do."""

    FORMAT: str

    def __init__(self, data: bytes, options: ReadOptions) -> None:
        self._options = options
        with self._explained():
            self._header = header = self.read_header(data)
            if header.dtype.kind not in "uif":
                raise NotAnImageError(f"This {self.FORMAT} file's samples are not real numbers. Send the magnitude.")
            self._sides = sides = [header.axes[axis] for axis in "xyz"]
            self._across = _slice_axis(sides, header.affine)
            self._in_plane = [axis for axis in range(3) if axis != self._across]
            options.check_size(*(sides[axis] for axis in self._in_plane))
            options.check_size(self.count, 1)
            self._bytes = math.prod(header.axes.values()) * header.dtype.itemsize
            options.check_volume(self.count, header.offset + self._bytes)
            self._orientation, self._is_reversed = _view(header.affine, self._across)

    def read_header(self, data: bytes) -> Header:
        raise NotImplementedError

    @property
    def count(self) -> int:
        return self._sides[self._across] * self._header.axes.get("t", 1)

    def stacks(self) -> Stacks:
        """One for each volume of a time series."""
        return np.arange(self.count).reshape(-1, self._sides[self._across]).tolist()

    def reading_order(self, numbers: Sequence[int]) -> list[int]:
        """A compressed stream that goes back starts again from its first byte."""
        return sorted(numbers, key=self._place)

    def grid(self, number: int) -> Grid:
        return Grid(tuple(self._sides[::-1]), self._header.affine, 2 - self._across, self._place(number)[1])

    def images(self, numbers: Sequence[int]) -> Images:
        header, pixels = self._header, math.prod(self._sides[axis] for axis in self._in_plane)
        self._options.check_memory(pixels * header.axes.get("c", 1), 28 + 2 * header.dtype.itemsize)
        with self._explained():
            for number, samples in zip(numbers, self._slices(numbers), strict=True):
                yield self._image(samples, self._place(number)[1])

    def _place(self, number: int) -> tuple[int, int]:
        """The frame's volume, and its stored position in that."""
        volume, position = divmod(number, depth := self._sides[self._across])
        return volume, depth - 1 - position if self._is_reversed else position

    def _slices(self, numbers: Sequence[int]) -> Iterator[Values]:
        """[C, H, W] of each. Slices that lie one after another in a compressed file are inflated one at a time."""
        header, axes = (
            self._header,
            {axis: side for axis, side in self._header.axes.items() if side > 1 or axis in "xyz"},
        )
        stream = _Inflated(header.voxels) if header.is_compressed else None
        if stream and self._across == 2 and "".join(axes) in "cxyzt":
            size = self._bytes // self.count
            for volume, position in map(self._place, numbers):
                data = stream.read(header.offset + (volume * axes["z"] + position) * size, size)
                yield np.frombuffer(data, header.dtype).reshape(axes["y"], axes["x"], -1).transpose(2, 0, 1)
            return
        require_memory(self._bytes * bool(stream), self._options.memory)
        data = stream.read(header.offset, self._bytes) if stream else memoryview(header.voxels)[header.offset :]
        axes = {**axes, **{axis: 1 for axis in "tc" if axis not in axes}}
        block = np.frombuffer(data, header.dtype, math.prod(axes.values())).reshape(list(axes.values()), order="F")
        block = block.transpose([list(axes).index(axis) for axis in "tczyx"])
        for volume, position in map(self._place, numbers):
            yield block[volume].take(position, 3 - self._across)

    def _image(self, samples: Values, position: int) -> Image:
        header, (slope, intercept) = self._header, self._header.rescale
        is_colour = len(samples) > 1
        image = image_of(
            samples if is_colour or (slope, intercept) == (1, 0) else samples * np.float64(slope) + intercept
        )
        affine, aspect = None, 1.0
        if header.affine is not None:
            affine = header.affine[:, [*self._in_plane, self._across, 3]]
            affine[:, 3] += position * affine[:, 2]
            aspect = float(np.linalg.norm(affine[:, 1]) / np.linalg.norm(affine[:, 0]))
        window = None if is_colour else header.window
        hints = {"window": window, "is_window_doubtful": bool(window), "orientation": self._orientation}
        return replace(
            image,
            affine=affine,
            is_measured=not is_colour,
            display=replace(image.display, pixel_aspect=aspect, **hints),  # type: ignore[arg-type]
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The parsers and zlib signal bad data with many unrelated types.
            raise (error if isinstance(error, WhyserveError) else corrupt(self.FORMAT)) from None


def usable(affine: Floats) -> Floats | None:
    """The affine, unless it flattens the volume or is not finite."""
    return affine if np.isfinite(affine).all() and np.linalg.matrix_rank(affine[:3, :3]) == 3 else None


def detached(kind: str, suffix: str) -> NotAnImageError:
    return NotAnImageError(
        f"This {kind} header keeps its voxels in another file. Save the volume as one {suffix} file."
    )


def _slice_axis(sides: list[int], affine: Floats | None) -> int:
    """The stored axis that the slices were acquired across: the third, unless the grid shows otherwise."""
    if sides[2] == 1 or min(sides) == 1:
        return 2 if sides[2] == 1 else sides.index(1)
    spacings = np.ones(3) if affine is None else np.linalg.norm(affine[:3, :3], axis=0)
    for is_across in (
        lambda axis, a, b: spacings[axis] > _THICK * max(spacings[a], spacings[b]),
        lambda axis, a, b: sides[axis] < _FEW * min(sides[a], sides[b]),
        # Thin axial slices: the one spacing that differs runs from foot to head.
        lambda axis, a, b: (
            affine is not None
            and np.abs(affine[:3, axis]).argmax() == 2
            and np.isclose(spacings[a], spacings[b], 1e-3)
            and not np.isclose(spacings[axis], spacings[a], 1e-3)
        ),
    ):
        for axis, *others in ((2, 0, 1), (0, 1, 2), (1, 0, 2)):
            if is_across(axis, *others):
                return axis
    return 2


def _view(affine: Floats | None, across: int) -> tuple[int, bool]:
    """The EXIF turn that shows a stored slice as a DICOM viewer would, and whether that counts them backwards."""
    import nibabel

    if affine is None:
        return 1, False
    axes, signs = nibabel.io_orientation(affine).astype(int).T.tolist()
    (down, down_sign), (right, right_sign), (_, onward) = VIEWS[axes[across]]
    rows, columns = axes.index(down), axes.index(right)
    turn = (rows < columns, signs[rows] != down_sign, signs[columns] != right_sign)
    return next(code for code, each in TURNS.items() if each == turn), signs[across] != onward


class _Inflated:
    """Reads forwards through zlib or gzip data, and holds no more of it than was asked for."""

    def __init__(self, data: memoryview | bytes) -> None:
        self._pieces, self._at, self._left = self._inflate(memoryview(data)), 0, b""

    def read(self, start: int, size: int) -> memoryview:
        found = io.BytesIO()
        while found.tell() < size:
            piece = self._left or next(self._pieces, b"")
            if not piece or start < self._at - found.tell():
                raise EOFError
            end = min(len(piece), start + size - self._at)
            found.write(piece[max(0, start - self._at) : end])
            self._at, self._left = self._at + end, piece[end:]
        return found.getbuffer()

    @staticmethod
    def _inflate(data: memoryview) -> Iterator[bytes]:
        stream = zlib.decompressobj(32 + zlib.MAX_WBITS)  # either header
        for start in range(0, len(data), _PIECE):
            waiting: memoryview | bytes = data[start : start + _PIECE]
            while waiting:
                if stream.eof:  # A gzip file may have several members.
                    stream = zlib.decompressobj(32 + zlib.MAX_WBITS)
                yield from filter(None, [stream.decompress(waiting, 16 * _PIECE)])
                waiting = stream.unused_data if stream.eof else stream.unconsumed_tail
        yield stream.flush()
