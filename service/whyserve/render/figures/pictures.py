"""Arrays to Pillow images, and images to files."""

import io
from typing import Any

import numpy as np
from PIL import Image

from whyserve.core.types import Floats
from whyserve.images.levels import eight_bit
from whyserve.images.picture import Picture, to_upright
from whyserve.images.prepare import flatten

PREVIEW_SIDE = 2048


def latent_title(index: int, name: str | None) -> str:
    return f"z{index}" if name is None else f"z{index}: {name}"


def concept_title(index: int, name: str | None, model_labelled: bool = False) -> str:
    return f"c{index}" if name is None else f"c{index}: {name}{' (model-labelled)' * model_labelled}"


def picture(image: Floats) -> Image.Image:
    """[C, H, W] in [0, 1]."""
    pixels = eight_bit(image.clip(0, 1))
    return Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))


def strip(images: Floats) -> Image.Image:
    """[N, C, H, W] side by side."""
    return picture(np.concatenate(list(images), axis=2))


def fitted(size: tuple[int, int], width: int, height: int) -> tuple[int, int]:
    """The largest size of the same shape within a box."""
    scale = min(width / size[0], height / size[1])
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def png(image: Image.Image, **options: Any) -> bytes:
    stream = io.BytesIO()
    image.save(stream, "PNG", compress_level=1, **options)
    return stream.getvalue()


def preview(original: Picture, background: float, side: int = PREVIEW_SIDE) -> bytes:
    """The upright picture as a PNG that fits a screen."""
    image = flatten(original.image, background)
    if max(image.size) > side:
        image = image.resize(fitted(image.size, side, side), Image.Resampling.LANCZOS)
    return png(to_upright(image, original.orientation))
