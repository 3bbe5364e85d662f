"""A decoded image, and what a caller may ask of the decoding."""

from dataclasses import dataclass

from PIL import Image

from whyserve.errors import MalformedInputError, TooLargeError, UnfitOptionError
from whyserve.schema.options import Window
from whyserve.schema.results import ResultWarning

MAX_PIXELS = 100_000_000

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


def to_upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def to_stored(image: Image.Image, orientation: int) -> Image.Image:
    """Undo `to_upright`. Only the two quarter turns are not their own inverses."""
    return to_upright(image, {6: 8, 8: 6}.get(orientation, orientation))


@dataclass(frozen=True)
class Reading:
    """How to read an image."""

    frame: int | None = None
    window: Window | None = None
    max_pixels: int = MAX_PIXELS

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

    def check_frame(self, frames: int) -> None:
        if (self.frame or 0) >= frames:
            has = "only frame 0" if frames == 1 else f"frames 0 to {frames - 1}"
            raise UnfitOptionError(f"Bad option 'frame': the image has {has}.")

    def frame_warnings(self, has_several: bool) -> tuple[ResultWarning, ...]:
        if not has_several or self.frame is not None:
            return ()
        message = "The file has several frames, and the first was used. Choose one with the option 'frame'."
        return (ResultWarning(code="frame_not_chosen", message=message),)


def corrupt(kind: str | None) -> MalformedInputError:
    return MalformedInputError(f"The {kind or 'image'} data is truncated or corrupt. Send the whole file.")
