"""How unlike the training images an image is: a Mahalanobis distance between the network's mean activations.

Bundles of format 1, those with few images, and graphs that show no layer, use the pixels' statistics.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from whyserve.core.types import Floats, Pixels, as_floats

FALSE_ALARM_RATE = 0.01
_FEWEST_IMAGES = 20
_FOLDS = 5
_SCALES = 4
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_FLOOR = 1e-3  # a quarter of a grey level: keeps logarithms and spreads off zero


def statistics(pixels: Pixels) -> Floats:
    """Brightness, colour, layout and texture of one [C, H, W] image, as a vector."""
    image = as_floats(pixels)
    grey = image.mean(0)
    cumulative = np.bincount(pixels.ravel(), minlength=256).cumsum() / pixels.size
    edge = len(grey) // 4
    levels = [
        *image.mean((1, 2)),
        *np.searchsorted(cumulative, _QUANTILES) / 255,
        grey[edge : len(grey) - edge, edge : len(grey) - edge].mean(),
    ]
    energies = [grey.std(), grey.mean(0).std(), grey.mean(1).std(), np.abs(image - grey).mean()]
    for _ in range(_SCALES):  # the three detail bands of a Haar pyramid
        grey = grey if len(grey) > 1 else np.zeros((2, 2))  # A small image has no detail at the coarsest scales.
        even = len(grey) // 2 * 2
        a, b, c, d = (grey[y:even:2, x:even:2] for y in (0, 1) for x in (0, 1))
        energies += [np.abs(band).mean() / 4 for band in (a - b + c - d, a + b - c - d, a - b - c + d)]
        grey = (a + b + c + d) / 4
    return np.concatenate([levels, np.log(np.array(energies, float) + _FLOOR)])


@dataclass(frozen=True)
class Gaussian:
    """The training images' features, or statistics."""

    mean: Floats  # [F]
    whitening: Floats  # [F, F]

    @classmethod
    def fit(cls, rows: Floats) -> Self:
        from sklearn.covariance import ledoit_wolf  # Only training pays for this import.

        mean, spread = rows.mean(0), rows.std(0) + _FLOOR
        covariance = ledoit_wolf((rows - mean) / spread)[0] + _FLOOR * np.eye(len(mean))
        return cls(mean, np.linalg.inv(np.linalg.cholesky(covariance)) / spread)

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]]) -> Self:
        return cls(arrays["novelty_mean"], arrays["novelty_whitening"])

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"novelty_mean": self.mean, "novelty_whitening": np.ascontiguousarray(self.whitening)}

    def distance(self, rows: Floats) -> Floats:
        """[..., F] to [...]"""
        # Not by BLAS, whose threads then spin for a tenth of a second and take the cores from the model.
        return np.linalg.norm(np.einsum("...f,gf->...g", rows - self.mean, self.whitening), axis=-1)


def calibrate(rows: Floats, groups: NDArray[Any] | None) -> tuple[Gaussian, float] | None:
    """Fit [N, F] rows, and find the distance that 1% of unseen groups' images exceed.

    Returns None where there are too few images or groups to tell.
    """
    members = np.arange(len(rows)) if groups is None else np.unique(groups, return_inverse=True)[1]
    if len(rows) < _FEWEST_IMAGES or members.max() + 1 < _FOLDS:
        return None
    folds = members % _FOLDS
    held_out = [Gaussian.fit(rows[folds != fold]).distance(rows[folds == fold]) for fold in range(_FOLDS)]
    return Gaussian.fit(rows), float(np.quantile(np.concatenate(held_out), 1 - FALSE_ALARM_RATE, method="higher"))
