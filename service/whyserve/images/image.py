"""`Image`: what a file holds, before anything is scaled, turned or resized."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from whyserve.core.types import Floats, Indices, Mask, Pixels, Values


class LookupTable(NamedTuple):
    first: int  # the value that the first entry is for
    entries: Values

    def __call__(self, values: Values) -> Values:
        """pydicom's own functions keep the index in the entries' type, where it overflows."""
        places = np.rint(values.astype(np.float32) - self.first).clip(0, len(self.entries) - 1)
        return self.entries[places.astype(np.uint16)]


class ValueStatistics(NamedTuple):
    """What decides the grey scale of an image, or of a whole stack, whose file does not give one."""

    low: float
    high: float
    is_widened: bool  # The values are 8-bit levels, multiplied up to 16 bits.
    total: int = 0  # This and the next two count values, and only where there is a doubtful window to judge.
    inside_window: int = 0
    above_window: int = 0


@dataclass(frozen=True)
class DisplayHints:
    """How the file asks to be shown. Of the table, the window and the range, the first that is given counts."""

    table: LookupTable | None = None
    window: tuple[float, float] | None = None  # centre and width
    window_function: str = "LINEAR"
    is_window_doubtful: bool = False  # Tools copy NIfTI's display range from file to file without updating it.
    value_range: tuple[float, float] | None = None  # black and white, where the bit depth fixes them
    may_be_picture: bool = True  # If so, values that look like a picture's are not stretched.
    is_inverted: bool = False
    orientation: int = 1  # the EXIF code of the turn that makes the stored grid upright
    pixel_aspect: float = 1.0  # a stored pixel's height over its width
    slice_axis: int = 0  # of a volume: the axis of [z, y, x] that its frames lie across
    is_reversed: bool = False  # A viewer counts those frames from the last stored one.
    stack: ValueStatistics | None = None  # of the stack that this is a frame of, so that its frames share one scale


@dataclass(frozen=True)
class Image:
    """Voxel (x, y) or (x, y, z) is `values[:, y, x]` or `values[:, z, y, x]`: x runs fastest, as in the file."""

    values: Values  # [C, *space]: the file's real values, such as Hounsfield units. C is 1, or 3 for RGB.
    affine: Floats | None = None  # 4 x 4: (x, y, z, 1) to millimetres right, anterior and superior in the patient
    is_measured: bool = False  # The format holds measurements, and not a picture's levels of brightness.
    display: DisplayHints = field(default_factory=DisplayHints)
    alpha: Pixels | None = None  # [*space]
    padding: Mask | None = None  # [*space]: True outside the image proper, such as in a CT's corners

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in (self.values, self.alpha, self.padding) if each is not None)

    def at(self, index: tuple[slice | int | Indices | None, ...]) -> "Image":
        """The image with this index applied to its spatial axes. Its affine is left as it is."""
        alpha = None if self.alpha is None else self.alpha[index]
        padding = None if self.padding is None else self.padding[index]
        return replace(self, values=self.values[:, *index], alpha=alpha, padding=padding)


class Grid(NamedTuple):
    """The voxel grid that a frame is a slice of."""

    shape: tuple[int, ...]  # [z, y, x]
    affine: Floats | None
    axis: int  # across the slices, as an index into `shape`
    position: int | None  # of the frame along that axis; None for the whole volume

    @property
    def frame(self) -> tuple[slice | int, ...]:
        """The index that picks the frame out of an array of this shape."""
        return (*[slice(None)] * self.axis, slice(None) if self.position is None else self.position)
