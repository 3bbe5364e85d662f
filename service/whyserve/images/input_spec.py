"""The image that a model takes, and the part of a picture that it is made from."""

import math
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from whyserve.core.results import optional
from whyserve.core.types import Pixels

Filter = Literal["lanczos", "bicubic", "bilinear", "nearest", "box", "hamming"]  # Pillow's
SMALLEST_CROP = 0.1


class Crop(BaseModel):
    """Resize until the short side is size / fraction, and take the central square, as timm's crop_pct does."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    fraction: float = Field(ge=SMALLEST_CROP, le=1)
    keep_aspect: bool = True  # If not, both sides are resized to that length.
    odd_margin: Literal["round", "floor"] = "round"  # torchvision rounds half a pixel to even; transformers floors it.

    def short_side(self, size: int) -> int:
        return math.floor(size / self.fraction + 1e-9)  # 224 / (224 / 256) must not come out as 255.

    def margin(self, side: int, size: int) -> int:
        return round((side - size) / 2) if self.odd_margin == "round" else (side - size) // 2


class InputSpec(BaseModel):
    """The image that a model takes, and how it is made."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    size: int = Field(gt=0)
    channels: Literal[1, 3]
    resize: Filter = "lanczos"
    background: float = Field(default=0.0, ge=0, le=1)  # shows through transparent pixels
    crop: Crop | None = optional("Without one, the whole image is resized to the square.")

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.size, self.size

    def seen_box(self, width: int, height: int) -> tuple[float, float, float, float]:
        """Left, top, right and bottom of what the model sees of an upright image, as shares of its sides."""
        if (crop := self.crop) is None:
            return 0, 0, 1, 1
        short = crop.short_side(self.size)
        across, down = (short * side // min(width, height) if crop.keep_aspect else short for side in (width, height))
        left, top = crop.margin(across, self.size), crop.margin(down, self.size)
        return left / across, top / down, (left + self.size) / across, (top + self.size) / down

    def uncropped(self, pixels: Pixels) -> Pixels:
        """A [C, H, W] input, with the margins that make it come through the crop unchanged."""
        if (crop := self.crop) is None:
            return pixels
        side = crop.short_side(self.size)
        margins = (before := crop.margin(side, self.size), side - self.size - before)
        return np.pad(pixels, ((0, 0), margins, margins), "edge")
