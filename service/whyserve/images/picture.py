"""A decoded image, and what a caller may ask of the decoding."""

import math
from collections.abc import Generator
from dataclasses import dataclass

from PIL import Image

from whyserve.core.errors import MalformedInputError, TooLargeError, UnfitOptionError, require_memory
from whyserve.core.options import Window
from whyserve.core.results import ResultWarning

MAX_PIXELS = 100_000_000
MAX_FRAMES = 4096
MAX_VOLUME_BYTES = 2**30

# Per EXIF orientation, what turns the stored image upright.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
QUARTER_TURNS = (5, 6, 7, 8)  # These swap the width and the height.


@dataclass(frozen=True)
class Picture:
    """An 8-bit image on the pixel grid that its file stores."""

    image: Image.Image  # mode L, LA, RGB or RGBA
    orientation: int = 1  # EXIF
    warnings: tuple[ResultWarning, ...] = ()
    frames: int = 1  # in its file
    pixel_aspect: float = 1.0  # a pixel's height over its width


Pictures = Generator[Picture, None, None]


def to_upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def to_stored(image: Image.Image, orientation: int) -> Image.Image:
    """Undo `to_upright`. Only the two quarter turns are not their own inverses."""
    return to_upright(image, {6: 8, 8: 6}.get(orientation, orientation))


@dataclass(frozen=True)
class Reading:
    """How to read an image."""

    frame: int | None = None  # None: the caller has chosen none
    window: Window | None = None
    max_pixels: int = MAX_PIXELS
    max_frames: int = MAX_FRAMES
    max_volume_bytes: int = MAX_VOLUME_BYTES
    memory: float = math.inf  # bytes that have been set aside for one frame

    def check_size(self, width: int, height: int, frames: int = 1) -> None:
        """`frames` counts those that the format forces a reader to decode."""
        if width <= 0 or height <= 0:
            raise MalformedInputError("The image has no pixels. Send one with a width and a height.")
        if width * height * frames > self.max_pixels:
            several = f" in each of {frames} frames that must be decoded" if frames > 1 else ""
            raise TooLargeError(
                f"The image has {width} x {height} pixels{several}, over the limit of {self.max_pixels:,}. "
                f"{'Send the one frame alone' if frames > 1 else 'Scale it down first'}."
            )

    def check_memory(self, pixels: int, bytes_per_pixel: float) -> None:
        """`bytes_per_pixel` is the peak of decoding a frame and preparing it for a model."""
        require_memory(pixels * bytes_per_pixel, self.memory)

    def check_volume(self, frames: int, size: int) -> None:
        """`size` is in bytes, once inflated. A decoded pixel counts as one."""
        if frames > self.max_frames:
            raise TooLargeError(
                f"The volume has {frames:,} frames or files, over the limit of {self.max_frames:,}. Send a part of it."
            )
        if size > self.max_volume_bytes:
            raise TooLargeError(
                f"The volume unpacks to {size:,} bytes, over the limit of {self.max_volume_bytes:,}. Send a part of it."
            )

    def check_frame(self, frames: int) -> None:
        if (self.frame or 0) >= frames:
            has = "only frame 0" if frames == 1 else f"frames 0 to {frames - 1}"
            raise UnfitOptionError(f"Bad option 'frame': the image has {has}.")


def corrupt(kind: str | None) -> MalformedInputError:
    return MalformedInputError(f"The {kind or 'image'} data is truncated or corrupt. Send the whole file.")
