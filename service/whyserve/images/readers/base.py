"""What every reader is given, and what it offers."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Literal

import numpy as np

from whyserve.core.errors import MalformedInputError, TooLargeError, UnfitOptionError, require_memory
from whyserve.core.options import Window
from whyserve.core.types import Values
from whyserve.images.display import between, eight_bit
from whyserve.images.image import DisplayHints, Grid, Image

Images = Generator[Image, None, None]
Stacks = list[list[int]]  # frames' numbers, in runs of neighbours


@dataclass(frozen=True)
class ReadOptions:
    """Which frames to read, what they are for, and the limits."""

    frame: int | Literal["all"] | None = None  # None: the caller has chosen none
    window: Window | None = None
    is_displayed: bool = True  # The frames will be scaled for display, so those of a stack need one scale.
    neighbours: int = 1  # adjacent frames that are read together
    sequences: tuple[str, ...] = ()  # the model's named channels, each of which is a scan of its own
    dimensions: int = 2  # With 3, a volume is read as one image.
    is_x_first: bool = False  # The axes of a 3-D array are (x, y, z), as in MONAI, and not (z, y, x).
    prepared_range: tuple[float, float] | None = None  # given if the image is an array that is a model's input already
    max_pixels: int = 100_000_000
    max_frames: int = 4096
    max_volume_bytes: int = 2**31
    memory: float = math.inf  # bytes that have been set aside for one frame
    abandoned: threading.Event | None = None  # set once nobody waits for the result

    @property
    def parts(self) -> int:
        """How many images fill the model's channels."""
        return len(self.sequences) or self.neighbours

    def check_wanted(self) -> None:
        """Long work calls this for each file, frame and step."""
        if self.abandoned and self.abandoned.is_set():
            raise CancelledError

    def check_size(self, width: int, height: int, frames: int = 1) -> None:
        """`frames` counts those that the format forces a reader to decode."""
        if width <= 0 or height <= 0:
            raise MalformedInputError("The image has no pixels. Send one with a width and a height.")
        if width * height * frames > self.max_pixels:
            several = f" in each of {frames} frames that must be decoded" if frames > 1 else ""
            raise TooLargeError(
                f"The image has {width} x {height} pixels{several}, over the limit of {self.max_pixels:,}. "
                f"{'Send the one frame alone' if frames > 1 else 'Scale it down first'}, or raise WHYSERVE_MAX_PIXELS."
            )

    def check_memory(self, pixels: int, bytes_per_pixel: float) -> None:
        """`bytes_per_pixel` is the peak of decoding a frame and preparing it for a model."""
        require_memory(pixels * bytes_per_pixel * self.parts, self.memory)

    def check_volume(self, frames: int, size: int) -> None:
        """`size` is in bytes, once inflated. A decoded pixel counts as one."""
        if frames > self.max_frames:
            raise TooLargeError(
                f"The volume has {frames:,} frames or files, over the limit of {self.max_frames:,}. "
                "Raise WHYSERVE_MAX_FRAMES, or send a part of it."
            )
        if size > self.max_volume_bytes:
            raise TooLargeError(
                f"The volume unpacks to {size:,} bytes, over the limit of {self.max_volume_bytes:,}. "
                "Raise WHYSERVE_MAX_VOLUME_BYTES, or send a part of it."
            )


class Reader(ABC):
    """One file. Opening it reads no more than its header, and no reader scales or resizes."""

    @property
    def count(self) -> int:
        """The number of frames."""
        return 1

    def stacks(self) -> Stacks:
        return [list(range(self.count))]

    @abstractmethod
    def images(self, numbers: Sequence[int]) -> Images:
        """These frames, each decoded when it is asked for."""

    def reading_order(self, numbers: Sequence[int]) -> list[int]:
        """The order in which these frames are quickest to decode."""
        return sorted(numbers)

    def grid(self, number: int) -> Grid | None:
        """For a format that stores a block of voxels: that block, and the frame's place in it."""
        return None


def no_such_frame(count: int) -> UnfitOptionError:
    has = "only frame 0" if count == 1 else f"frames 0 to {count - 1}"
    return UnfitOptionError(f"Bad option 'frame': the image has {has}.")


def corrupt(kind: str | None) -> MalformedInputError:
    return MalformedInputError(f"The {kind or 'image'} data is truncated or corrupt. Send the whole file.")


def image_of(samples: Values, may_have_alpha: bool = True) -> Image:
    """From a picture's [C, H, W] samples, of which a second or fourth is alpha."""
    if samples.dtype.kind not in "buif":
        raise ambiguous_range(samples)
    samples = samples * np.uint8(255) if samples.dtype == bool else samples
    samples, alpha = samples.astype(samples.dtype.newbyteorder("="), copy=False), None
    if may_have_alpha and len(samples) in (2, 4):
        samples, alpha = samples[:-1], samples[-1]
        top = np.iinfo(alpha.dtype).max if alpha.dtype.kind in "ui" else 1
        alpha = alpha if alpha.dtype == np.uint8 else eight_bit(between(alpha, 0, top))
    return Image(
        samples, display=DisplayHints(value_range=(0, 255) if samples.dtype == np.uint8 else None), alpha=alpha
    )


def ambiguous_range(values: Values) -> MalformedInputError:
    return MalformedInputError(
        f"The range of this {values.dtype} array is ambiguous. Pass uint8, uint16 or floats in [0, 1], "
        "or set the option 'window'. Do not normalise it: the model does that."
    )
