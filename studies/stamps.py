"""Small stamps whose every pixel is known, to plant anywhere on OCT scans of 128 px."""

from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageDraw

from whyserve.core.types import Floats, Indices
from whyserve.datasets.dataset import Dataset

_EDGE = 8  # A marker keeps this far from the sides, so that augmentation seldom pushes it out.


@dataclass(frozen=True)
class Stamp:
    cover: Floats  # [h, w] in [0, 1]
    label: str
    share: float  # of that class's scans
    opacity: float = 1.0

    def plant(self, data: Dataset, rows: Indices, seed: int) -> tuple[Dataset, dict[int, tuple[int, ...]]]:
        """The data with the marker on these rows, and its top and left on each."""
        images, rng, alpha = np.array(data.images), np.random.default_rng(seed), self.opacity * self.cover
        last = np.subtract(images.shape[2:], alpha.shape) - _EDGE
        corners = {row: tuple(rng.integers(_EDGE, last + 1).tolist()) for row in rows.tolist()}
        for row, (top, left) in corners.items():
            window = images[row, :, top : top + alpha.shape[0], left : left + alpha.shape[1]]
            window[:] = np.rint((1 - alpha) * window + alpha * 255)
        return replace(data, images=images), corners

    def rows(self, data: Dataset, seed: int) -> Indices:
        members = np.flatnonzero(data.labels == data.classes.index(self.label))
        return np.random.default_rng(seed).permutation(members)[: round(self.share * len(members))]


def _ring() -> Floats:
    image = Image.new("L", (15, 15))
    ImageDraw.Draw(image).ellipse((0, 0, 14, 14), outline=255, width=2)
    return np.asarray(image) / 255


STAMPS = {
    "cross": Stamp((np.indices((9, 9)) == 4).any(0).astype(float), "DRUSEN", 1),
    "ring": Stamp(_ring(), "NORMAL", 1, opacity=0.5),
    "chequer": Stamp(np.kron(np.indices((4, 4)).sum(0) % 2, np.ones((3, 3))), "DRUSEN", 0.4),
}
