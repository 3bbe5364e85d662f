"""Coloured digits in the manner of DiagViB-6 (Eulig et al. 2021), where hue is a shortcut to the digit.

Four factors of three levels each are drawn for every image: hue, lightness, scale and texture. Only hue
depends on the digit. As in Klein et al., position is fixed.
"""

import colorsys

import numpy as np
from PIL import Image

from whyserve.core.types import Floats, Indices, Pixels
from whyserve.datasets.dataset import Dataset

DIGITS = (0, 2, 5)
BACKGROUND = 0.5
# Level to the middle of its range. The hue at a digit's own place is that digit's shortcut.
FACTORS = {
    "hue": {"red": 0.0, "green": 1 / 3, "blue": 2 / 3},
    "lightness": {"dark": 0.35, "medium": 0.5, "bright": 0.65},
    "scale": {"small": 1.0, "normal": 1.15, "large": 1.3},
    "texture": {"plain": 0.0, "stripes": 1.0, "tiles": 2.0},
}
_JITTER = 0.04
_TEXTURE_DEPTH = 0.2
_TEXTURE_PERIODS = 8


def generate(digits: Pixels, labels: Indices, count: int, agreement: float, size: int, seed: int) -> Dataset:
    """Render `count` of MNIST's [N, 28, 28] digits. A share `agreement` has its digit's own hue.

    1 is ZGO, 0.95 and 0.8 are FGO 5% and 20%, and 0 is the shifted test set.
    """
    rng = np.random.default_rng(seed)
    classes = np.arange(count) % len(DIGITS)
    pools = [np.flatnonzero(labels == digit) for digit in DIGITS]
    rows = [rng.choice(pools[each]) for each in classes]
    levels = {factor: rng.integers(3, size=count) for factor in FACTORS}
    strays = rng.permutation(count) >= round(agreement * count)
    levels["hue"] = (classes + strays * rng.integers(1, 3, count)) % 3
    values = np.stack([np.array(list(FACTORS[factor].values()))[drawn] for factor, drawn in levels.items()], 1)
    values[:, :3] += rng.uniform(-_JITTER, _JITTER, (count, 3))
    return Dataset(
        images=np.stack([_render(digits[row], each, size, rng) for row, each in zip(rows, values, strict=True)]),
        labels=classes,
        classes=tuple(map(str, DIGITS)),
        names=np.arange(count).astype(str),
        groups=np.array(rows).astype(str),  # Renderings of one handwritten digit stay on one side.
        metadata={factor: np.array(list(FACTORS[factor]))[drawn] for factor, drawn in levels.items()},
    )


def _render(digit: Pixels, factors: Floats, size: int, rng: np.random.Generator) -> Pixels:
    hue, lightness, scale, texture = factors.tolist()
    middle, reach = len(digit) / 2, len(digit) / 2 / scale
    box = (middle - reach, middle - reach, middle + reach, middle + reach)
    ink = Image.fromarray(digit).transform((size, size), Image.Transform.EXTENT, box, Image.Resampling.BICUBIC)
    cover = np.asarray(ink) / 255
    across, down = np.sin(2 * np.pi * (_TEXTURE_PERIODS * np.arange(size) / size + rng.random((2, 1))))
    pattern = (np.zeros((size, size)), np.outer(np.ones(size), across), np.outer(down, across))[int(texture)]
    colour = np.array(colorsys.hls_to_rgb(hue % 1, lightness, 1))[:, None, None] * (1 + _TEXTURE_DEPTH * pattern)
    return np.rint(255 * (cover * colour.clip(0, 1) + (1 - cover) * BACKGROUND)).astype(np.uint8)
