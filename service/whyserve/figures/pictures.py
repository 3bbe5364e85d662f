"""Arrays to Pillow images."""

import numpy as np
from matplotlib import colormaps
from PIL import Image

from whyserve.schema.arrays import Floats

SIGNED, ABSOLUTE = "bwr", "Purples"
_PEAK_QUANTILE = 0.995


def latent_title(index: int, name: str | None) -> str:
    return f"z{index}" if name is None else f"z{index}: {name}"


def picture(image: Floats) -> Image.Image:
    """[C, H, W] in [0, 1]."""
    pixels = np.rint(image.clip(0, 1) * 255).astype(np.uint8)
    return Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))


def strip(images: Floats) -> Image.Image:
    """[N, C, H, W] side by side."""
    return picture(np.concatenate(list(images), axis=2))


def peak(values: Floats) -> float:
    """The magnitude that gets full colour. A few extreme pixels would wash out the rest."""
    return float(np.quantile(np.abs(values), _PEAK_QUANTILE) or np.abs(values).max() or 1)


def overlay(image: Floats, values: Floats, signed: bool) -> Image.Image:
    """An [H, W] map over a pale copy of its [C, H, W] image: red for and blue against, or purple."""
    scaled = (values / peak(values)).clip(-1, 1)
    colours = colormaps[SIGNED]((scaled + 1) / 2) if signed else colormaps[ABSOLUTE](scaled)
    return picture(colours[..., :3].transpose(2, 0, 1) * (0.6 + 0.4 * image.mean(0)))
