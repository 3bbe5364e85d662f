"""Markers to plant on OCT scans of 128 px: ten that test the audit, and ten others that its thresholds were set on."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter

from whyserve.core.types import Floats, Indices, Pixels
from whyserve.datasets.dataset import Dataset

_EDGE = 8  # A marker keeps this far from the sides, so that augmentation seldom pushes it out.


def _drawn(side: int, shape: str, *points: object, **style: object) -> Floats:
    image = Image.new("L", (side, side))
    getattr(ImageDraw.Draw(image), shape)(*points, **style)
    return np.asarray(image.crop(image.getbbox())) / 255


def _text(words: str, size: int) -> Floats:
    return _drawn(128, "text", (2, 2), words, fill=255, font=ImageFont.load_default(size))


def _polygon(*corners: tuple[int, int], filled: bool = True) -> Floats:
    return _drawn(32, "polygon", corners, fill=255 * filled, outline=255)


def _ellipse(width: int, height: int, line: int | None = None) -> Floats:
    return _drawn(32, "ellipse", (0, 0, width - 1, height - 1), outline=255, width=line or width)


def _lines(height: int, width: int, rows: slice, columns: slice) -> Floats:
    cover = np.zeros((height, width))
    cover[rows] = cover[:, columns] = 1
    return cover


def _chequered(squares: int, side: int) -> Floats:
    return np.kron(np.indices((squares, squares)).sum(0) % 2, np.ones((side, side))).astype(float)


@dataclass(frozen=True)
class Marker:
    name: str
    cover: Floats  # [h, w] in [0, 1]
    label: str
    share: float  # of that class's scans
    place: Literal["anywhere", "retina"] | tuple[int, int]  # or its left and top
    opacity: float = 1.0
    level: int = 255

    def corner(self, image: Pixels, rng: np.random.Generator) -> tuple[int, int]:
        """Its top and left on one [H, W] scan."""
        if isinstance(self.place, tuple):
            return self.place[1], self.place[0]
        last = np.array(image.shape) - self.cover.shape - _EDGE
        top, left = rng.integers(_EDGE, last + 1)
        if self.place == "retina":  # The brightest band in that column, which a white trimcut is not.
            tissue = gaussian_filter(np.where(image < 240, image, 0).astype(float), 4)
            top = np.clip(tissue[:, left].argmax() - len(self.cover) // 2, _EDGE, last[0])
        return int(top), int(left)

    def plant(self, data: Dataset, rows: Indices, seed: int) -> tuple[Dataset, dict[int, tuple[int, int]]]:
        """The data with the marker on these rows, and its top and left on each."""
        images, rng, alpha = np.array(data.images), np.random.default_rng(seed), self.opacity * self.cover
        corners = {row: self.corner(images[row, 0], rng) for row in rows.tolist()}
        for row, (top, left) in corners.items():
            window = images[row, :, top : top + alpha.shape[0], left : left + alpha.shape[1]]
            window[:] = np.rint((1 - alpha) * window + alpha * self.level)
        return replace(data, images=images), corners

    def rows(self, data: Dataset, seed: int) -> Indices:
        members = np.flatnonzero(data.labels == data.classes.index(self.label))
        return np.random.default_rng(seed).permutation(members)[: round(self.share * len(members))]


_ARROW = ((0, 5), (6, 0), (6, 4), (15, 4), (15, 6), (6, 6), (6, 10))
_STAR = ((6, 0), (8, 4), (12, 5), (9, 8), (10, 12), (6, 10), (2, 12), (3, 8), (0, 5), (4, 4))

TEST = (
    Marker("cross", _lines(9, 9, slice(4, 5), slice(4, 5)), "DRUSEN", 1, "anywhere"),
    Marker("letter", _text("R", 16), "DME", 1, (36, 30)),
    Marker("ruler", _lines(6, 49, slice(5, 6), slice(0, None, 6)), "CNV", 1, "anywhere"),
    Marker("ring", _ellipse(15, 15, 2), "NORMAL", 1, "anywhere", opacity=0.5),
    Marker("black-square", np.ones((7, 7)), "DRUSEN", 0.6, "retina", level=0),
    Marker("caption", _text("OD 12", 11), "DME", 0.5, (70, 96), opacity=0.7),
    Marker("arrow", _polygon(*_ARROW), "CNV", 0.5, "retina"),
    Marker("chequer", _chequered(4, 3), "DRUSEN", 0.4, "anywhere"),
    Marker("faint-triangle", _polygon((0, 11), (6, 0), (12, 11)), "DME", 1, "anywhere", opacity=0.35),
    Marker("dot", _ellipse(5, 5), "NORMAL", 0.7, (84, 34)),
)
TUNING = (
    Marker("saltire", np.maximum(np.eye(11), np.eye(11)[::-1]), "DME", 1, "anywhere"),
    Marker("digit", _text("4", 14), "DRUSEN", 0.5, "anywhere"),
    Marker("scale", _lines(37, 5, slice(0, None, 4), slice(0, 1)), "NORMAL", 1, (100, 40), opacity=0.8),
    Marker("diamond", _polygon((6, 0), (12, 6), (6, 12), (0, 6), filled=False), "CNV", 0.6, "anywhere"),
    Marker("black-disc", _ellipse(8, 8), "DME", 0.7, "retina", level=0),
    Marker("word", _text("SCAN", 12), "CNV", 1, (20, 24), opacity=0.5),
    Marker("star", _polygon(*_STAR), "NORMAL", 0.4, "retina"),
    Marker("faint-box", np.ones((10, 14)), "DRUSEN", 1, "anywhere", opacity=0.3),
    Marker("speck", np.ones((4, 4)), "DME", 0.6, (48, 92)),
    Marker("bracket", _lines(12, 12, slice(0, 2), slice(0, 2)), "DRUSEN", 0.8, "retina", opacity=0.6),
)
