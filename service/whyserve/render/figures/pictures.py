"""Arrays to Pillow images, and images to files."""

import io
from functools import reduce
from itertools import compress
from typing import Any

import numpy as np
from PIL import Image

from whyserve.core.types import Floats
from whyserve.images.display import as_pillow, eight_bit
from whyserve.images.geometry import TURNS

# What the three flags of an entry in TURNS stand for. Each is its own inverse.
_MOVES = (Image.Transpose.TRANSPOSE, Image.Transpose.FLIP_TOP_BOTTOM, Image.Transpose.FLIP_LEFT_RIGHT)


def latent_title(index: int, name: str | None) -> str:
    return f"z{index}" if name is None else f"z{index}: {name}"


def concept_title(index: int, name: str | None, model_labelled: bool = False) -> str:
    return f"c{index}" if name is None else f"c{index}: {name}{' (model-labelled)' * model_labelled}"


def picture(image: Floats) -> Image.Image:
    """[1 or 3, H, W] in [0, 1]."""
    return as_pillow(eight_bit(image.clip(0, 1)))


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


def to_upright(image: Image.Image, orientation: int) -> Image.Image:
    return reduce(Image.Image.transpose, compress(_MOVES, TURNS[orientation]), image)


def to_stored(image: Image.Image, orientation: int) -> Image.Image:
    """Undo `to_upright`."""
    return reduce(Image.Image.transpose, compress(_MOVES[::-1], TURNS[orientation][::-1]), image)
