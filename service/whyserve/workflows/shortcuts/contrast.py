"""How one class's signatures differ from the others'.

Distances are Mahalanobis distances, so in standard deviations between the scans of one group.
"""

from typing import NamedTuple

import numpy as np

from whyserve.core.types import Floats, Mask
from whyserve.datasets.dataset import Dataset
from whyserve.workflows.shortcuts.shortcut import excess

_TWO_GROUPS = 5.0  # the distance at which scans fall into two clear groups
BEYOND_ANATOMY = 7.5  # No class of an unaltered data set that was tried lies this far from the others.
_RESOLUTION = 0.015  # of a signature's values: a spread below this is not trusted


class Contrast(NamedTuple):
    """Between the signatures of the scans with a look and those without."""

    origin: Floats  # [F]: the mean without
    whitening: Floats  # [F, F]
    shift: Floats  # [F]: to the mean with, whitened

    @classmethod
    def between(cls, having: Floats, lacking: Floats) -> "Contrast":
        deviations = np.concatenate([having - having.mean(0), lacking - lacking.mean(0)])
        covariance = np.cov(deviations, rowvar=False)
        # Few scans give a covariance with directions that only seem to be narrow.
        covariance += np.diag(len(covariance) / len(deviations) * np.diag(covariance) / 10 + _RESOLUTION**2)
        whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
        return cls(lacking.mean(0), whitening, (having.mean(0) - lacking.mean(0)) @ whitening)

    @property
    def distance(self) -> float:
        return float(np.linalg.norm(self.shift))

    def has(self, signatures: Floats) -> Mask:
        """Whether each is nearer to the mean with the look."""
        return (signatures - self.origin) @ self.whitening @ self.shift > self.distance**2 / 2

    def explained(self, move: Floats) -> float:
        """The share of the squared distance that this move of the signatures covers."""
        return float(1 - np.sum((move @ self.whitening - self.shift) ** 2) / self.distance**2)


def contrast_of(data: Dataset, label: int, signatures: Floats) -> Contrast:
    """Between the class and the others. If the scans fall into two clear groups along that line, between those: not
    all of the class need have the look, and some others may."""
    own, others = (data.indicators[:, label] == each for each in (1, 0))
    plain = Contrast.between(signatures[own], signatures[others])

    def grouped(has: Mask, least: float) -> Contrast:
        for _ in range(8):
            if not excess(data, label, has):
                return plain
            has = (found := Contrast.between(signatures[own & has], signatures[others & ~has])).has(signatures)
        return found if found.distance >= least and excess(data, label, has) else plain

    # Where only some of the class have a look, it spreads their signatures, and the class's own line avoids it. So the
    # search also starts from the single numbers whose medians lie furthest apart.
    typical, usual = np.median(signatures[own], 0), np.median(signatures[others], 0)
    gaps = (typical - usual) / (np.median(np.abs(signatures[others] - usual), 0) + _RESOLUTION)
    starts = [((signatures - (typical + usual) / 2) * gaps > 0)[:, at] for at in np.argsort(-np.abs(gaps))[:3]]
    found = [grouped(plain.has(signatures), _TWO_GROUPS), *(grouped(each, BEYOND_ANATOMY) for each in starts)]
    return max(found, key=lambda each: each.distance)
