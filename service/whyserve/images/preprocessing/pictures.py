"""The steps of a model that takes upright pictures in [0, 1]: `Display` or `Window`, and then `ResizePicture`."""

import math
from typing import Literal

import numpy as np
import PIL.Image
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from whyserve.core.results import ResultWarning
from whyserve.core.types import Values
from whyserve.images.display import as_pillow, between, channels_first, to_levels
from whyserve.images.geometry import scaling, upright
from whyserve.images.image import Image
from whyserve.images.preprocessing.step import Loader, Range, Stage, Step
from whyserve.images.readers.base import ReadOptions

Filter = Literal["lanczos", "bicubic", "bilinear", "nearest", "box", "hamming"]  # Pillow's
SMALLEST_CROP = 0.1

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R 601, as in Pillow
_COLOUR_NOISE = 4  # levels by which a grey scan's channels may differ after lossy compression
_COLOUR_DISCARDED = ResultWarning(
    code="colour_discarded", message="The image has colour, and the model takes grey. Only its brightness was used."
)


def with_channels(values: Values, channels: int) -> tuple[Values, tuple[ResultWarning, ...]]:
    """Colour becomes grey for a model that takes grey. Grey is left as one channel."""
    if channels > 1 or len(values) == 1:
        return values, ()
    spread = max((np.maximum(values[1], other) - np.minimum(values[1], other)).max() for other in values[::2])
    if not spread:
        return values[:1], ()
    if values.dtype == np.uint8 and values.ndim == 3:
        return channels_first(as_pillow(values).convert("L")), (_COLOUR_DISCARDED,) * bool(spread > _COLOUR_NOISE)
    return np.einsum("c,c...->...", _LUMA, values)[None], (_COLOUR_DISCARDED,)


class Display(Loader):
    """The 8-bit picture that a viewer shows, by the request's window or else by the file's own."""

    kind: Literal["Display"] = Field(default="Display", alias="_target_")
    background: float = Field(default=0.0, ge=0, le=1)  # shows through transparent pixels

    def load(self, image: Image, channels: int, options: ReadOptions) -> Stage:
        levels, warnings = with_channels(to_levels(image, options.window, self.background), channels)
        return Stage(*upright(levels, image.display), warnings=warnings)


class Window(Loader):
    """Floats that run from 0 at center - width / 2 to 1 at center + width / 2, whatever window the file has."""

    kind: Literal["Window"] = Field(default="Window", alias="_target_")
    center: float
    width: PositiveFloat

    @property
    def expected_range(self) -> Range:
        return self.center - self.width / 2, self.center + self.width / 2

    def load(self, image: Image, channels: int, options: ReadOptions) -> Stage:
        options.check_memory(image.values.size * (image.values.ndim == 4), 16)  # A frame's reader has checked for it.
        values, warnings = with_channels(image.values, channels)
        shades = between(values, *self.expected_range)
        shades = 1 - shades if image.display.is_inverted else shades
        if image.padding is not None:
            np.copyto(shades, 0, where=image.padding)
        return Stage(*upright(shades, image.display), warnings=warnings)


class Crop(BaseModel):
    """Resize until the image just covers size / fraction, and take the middle, as timm's crop_pct does."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    fraction: float = Field(ge=SMALLEST_CROP, le=1)
    keep_aspect: bool = True  # If not, each side is resized to its own share.
    odd_margin: Literal["round", "floor"] = "round"  # torchvision rounds half a pixel to even; transformers floors it.

    def box(self, shape: tuple[int, ...], size: tuple[int, ...]) -> list[tuple[float, float]]:
        """Where what is kept starts and ends along each axis, as shares of the image's sides."""
        resized = [math.floor(side / self.fraction + 1e-9) for side in size]  # 224 / (224 / 256) must not give 255.
        if self.keep_aspect:
            tight = max((0, 1), key=lambda axis: resized[axis] / shape[axis])
            resized = [resized[tight] * side // shape[tight] for side in shape]
        excess = [(whole - side) / 2 for whole, side in zip(resized, size, strict=True)]
        margins = [round(each) if self.odd_margin == "round" else math.floor(each) for each in excess]
        return [(at / whole, (at + side) / whole) for at, side, whole in zip(margins, size, resized, strict=True)]


class ResizePicture(Step):
    """Resizes with Pillow, as torchvision and timm do: 8-bit levels are rounded to levels again.

    A volume is resized frame by frame, and then across its frames.
    """

    kind: Literal["ResizePicture"] = Field(default="ResizePicture", alias="_target_")
    size: tuple[PositiveInt, ...] = Field(min_length=2, max_length=3)  # any depth, then height and width
    filter: Filter = "lanczos"
    crop: Crop | None = None  # Without one, the whole image is resized, and its aspect ratio is not kept.

    def apply(self, stage: Stage, options: ReadOptions) -> Stage:
        values, shape = stage.values, stage.values.shape[1:]
        if len(shape) == 3:
            return self._volume(stage, options)
        shares = self.crop.box(shape, self.size) if self.crop else [(0, 1), (0, 1)]
        (top, bottom), (left, right) = (
            (start * side, end * side) for (start, end), side in zip(shares, shape, strict=True)
        )
        is_rgb, how = values.dtype == np.uint8 and len(values) == 3, PIL.Image.Resampling[self.filter.upper()]
        pictures = [as_pillow(values)] if is_rgb else map(PIL.Image.fromarray, values)
        resized = [
            channels_first(each.resize((self.size[1], self.size[0]), how, (left, top, right, bottom)))
            for each in pictures
        ]
        down, across = (bottom - top) / self.size[0], (right - left) / self.size[1]
        back = scaling([down, across], [top + down / 2 - 0.5, left + across / 2 - 0.5])
        values = np.concatenate(resized)
        return stage.moved(values if values.dtype == np.uint8 else values.clip(0, 1), back)  # A filter overshoots.

    def _volume(self, stage: Stage, options: ReadOptions) -> Stage:
        options.check_memory(stage.values.size, 4 * stage.values.itemsize)
        flat = ResizePicture(size=self.size[1:], filter=self.filter, crop=self.crop)
        frames = [flat.apply(Stage(each, np.eye(3)), options) for each in stage.values.swapaxes(0, 1)]
        rows = np.stack([each.values.reshape(len(each.values), -1) for each in frames], 1)
        across = ResizePicture(size=(self.size[0], rows.shape[2]), filter=self.filter)
        values, deep, *_ = across.apply(Stage(rows, np.eye(3)), options)
        back = np.eye(4)
        back[1:, 1:], back[0, [0, 3]] = frames[0].to_stored, deep[0, [0, 2]]
        return stage.moved(values.reshape(-1, *self.size), back)

    def size_after(self, size: tuple[int | None, ...]) -> tuple[int, ...]:
        return self.size
