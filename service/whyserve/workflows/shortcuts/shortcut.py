"""`Shortcut`: something that one class's scans have more often than the others', and that is no part of the anatomy.

All of this package works on pictures: [C, H, W] or [C, D, H, W], on the scale on which the model's range is [0, 1].
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from whyserve.core.types import Floats, Mask, Values
from whyserve.datasets.dataset import Dataset

Kind = Literal["marker", "border", "background", "colour", "exposure", "texture", "metadata"]
Rng = np.random.Generator

FEWEST_PATIENTS = 5
SAME_SCANS = 0.65  # the `overlap` at which two things count as one
_LEAST_EXCESS, _STANDARD_ERRORS = 0.15, 3


@dataclass(frozen=True)
class Shortcut(ABC):
    label: int  # the class that it speaks for
    bearers: Mask  # [N]: the searched scans that have it, in any class

    @property
    @abstractmethod
    def kind(self) -> Kind: ...

    @abstractmethod
    def in_words(self) -> str:
        """What a scan with it has, such as "more noise"."""

    @abstractmethod
    def bears(self, picture: Floats) -> bool: ...

    @abstractmethod
    def give(self, picture: Floats, rng: Rng) -> Floats:
        """The picture, as it would be with the shortcut."""

    @abstractmethod
    def take(self, picture: Floats, rng: Rng) -> Floats:
        """A picture that has the shortcut, with that undone. See `can_be_taken`."""

    def tried_on(self, picture: Floats, row: int) -> Floats:
        """`give`, the same each time for a row: so a run can resume, and a page can show what was tried."""
        return self.give(picture, np.random.default_rng([self.label, row]))

    @property
    def can_be_taken(self) -> bool:
        """Whether `take` gives about the picture that would have been without it."""
        return True

    def vary(self, picture: Floats, rng: Rng) -> Floats:
        """A random change of the shortcut's kind, which hides the difference between a real one and a given one."""
        return picture

    def from_donors(self, allowed: Mask) -> Self:
        """The shortcut, giving pixels only of these of the searched scans."""
        return self


def planes_of(picture: Values) -> Values:
    """A view of a picture as [planes, C, H, W]. What stands on a volume, or is done to it, is handled by slice."""
    return picture[None] if picture.ndim == 3 else picture.swapaxes(0, 1)


def patients_in(data: Dataset, rows: Mask) -> int:
    return len(data.one_per_group(np.flatnonzero(rows)))


def excess(data: Dataset, label: int, bearers: Mask) -> float:
    """How much commoner something is in a class than in the others. It is 0 if that is little, or may be chance."""
    own, others = (data.indicators[:, label] == each for each in (1, 0))
    if min(patients_in(data, own & bearers), patients_in(data, others & ~bearers)) < FEWEST_PATIENTS:
        return 0.0
    difference, pooled = bearers[own].mean() - bearers[others].mean(), bearers[own | others].mean()
    error = np.sqrt(pooled * (1 - pooled) * (1 / patients_in(data, own) + 1 / patients_in(data, others)))
    return float(difference) if difference >= max(_LEAST_EXCESS, _STANDARD_ERRORS * error) else 0.0


def overlap(first: Mask, second: Mask) -> float:
    """Of two sets of scans: how many are in both, of those that are in either."""
    return int(np.sum(first & second)) / max(1, int(np.sum(first | second)))


def labels_to_search(data: Dataset) -> list[int]:
    """The classes that enough patients have, and enough lack."""
    columns = {label: data.indicators[:, label] for label in np.flatnonzero((data.indicators == 1).any(0)).tolist()}
    return [
        label
        for label, column in columns.items()
        if min(patients_in(data, column == 1), patients_in(data, column == 0)) >= FEWEST_PATIENTS
    ]
