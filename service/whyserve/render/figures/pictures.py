"""Arrays to Pillow images, and images to files."""

import io
from typing import Any

import numpy as np
from PIL import Image

from whyserve.core.types import Floats
from whyserve.images.display import as_pillow, eight_bit

# By EXIF code: the turn from the stored grid to the upright one. Pillow numbers its own from 0.
_TURNS = dict(enumerate(map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), 2))


def latent_title(index: int, name: str | None) -> str:
    return f"z{index}" if name is None else f"z{index}: {name}"


def concept_title(index: int, name: str | None, model_labelled: bool = False) -> str:
    return f"c{index}" if name is None else f"c{index}: {name}{' (model-labelled)' * model_labelled}"


def picture(image: Floats) -> Image.Image:
    """[C, H, W] in [0, 1]. Of more channels than a colour has, the middle one."""
    return as_pillow(eight_bit((image if len(image) <= 3 else image[len(image) // 2, None]).clip(0, 1)))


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
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def to_stored(image: Image.Image, orientation: int) -> Image.Image:
    """Undo `to_upright`. Only the two quarter turns are not their own inverses."""
    return to_upright(image, {6: 8, 8: 6}.get(orientation, orientation))
