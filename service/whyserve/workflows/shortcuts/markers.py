"""Markers: drawn marks that one class's scans have more of. They are lifted off one scan, and drawn on another."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from whyserve.core.types import Floats, Mask
from whyserve.datasets.dataset import Dataset
from whyserve.workflows.shortcuts.mark_detector import find_marks
from whyserve.workflows.shortcuts.shortcut import Kind, Rng, Shortcut, excess, labels_to_search, planes_of

_MARGIN, _SMOOTHING_STEPS = 3, 12
_SUBJECT = 0.3  # If marks hold this share of the variance in every class, they are what is shown, as digits are.
_CANDIDATES = 4  # donors, of which the one whose marks lay on the most similar tissue is taken


class Marks(NamedTuple):
    """One scan's marks, apart from what they cover."""

    box: tuple[slice, ...]
    opacity: Floats  # [C, *box]: of white ink where positive, and of black ink where negative
    ground: float  # the mean level under them

    def drawn_on(self, picture: Floats) -> Floats:
        marked = picture.copy()
        window = marked[:, *self.box]
        window += np.abs(self.opacity) * ((self.opacity > 0) - window)
        return marked

    def ground_in(self, picture: Floats) -> float:
        return float(np.average(picture[:, *self.box], weights=np.abs(self.opacity) + 1e-9))


def erase(picture: Floats, mask: Mask) -> Floats:
    """The picture with the mask's pixels filled in smoothly from around them."""
    erased = picture.copy()
    for plane, hole in zip(planes_of(erased), mask.reshape(-1, *mask.shape[-2:]), strict=True):
        if hole.any() and not hole.all():
            (box,) = ndimage.find_objects(ndimage.maximum_filter(hole, 2 * _MARGIN + 1).astype(int))
            window, inside = plane[:, *box], hole[box]
            window[:] = window[:, *ndimage.distance_transform_edt(inside, return_distances=False, return_indices=True)]
            for _ in range(_SMOOTHING_STEPS):
                window[:, inside] = ndimage.uniform_filter(window, (1, 3, 3))[:, inside]
    return erased


def without_marks(picture: Floats) -> tuple[Floats, Mask]:
    """The picture with its marks erased, and where they were."""
    return erase(picture, mask := find_marks(picture)), mask


def lift(picture: Floats, erased: Floats, mask: Mask) -> Marks:
    """Solve picture = erased + opacity · (ink - erased). Each mark's ink is white or black in each channel."""
    (box,) = ndimage.find_objects(mask.astype(int))
    below, parts = erased[:, *box].clip(0, 1), ndimage.label(mask[box])[0]
    added = picture[:, *box].clip(0, 1) - below
    is_white = np.stack([np.bincount(parts.ravel(), channel.ravel())[parts] > 0 for channel in added])
    opacity = np.where(is_white, added.clip(min=0) / (1.001 - below), added.clip(max=0) / (below + 0.001))
    marks = Marks(box, opacity.astype(np.float32), 0)
    return marks._replace(ground=marks.ground_in(erased))


@dataclass(frozen=True)
class Marker(Shortcut):
    usual_area: int  # The other classes' scans seldom have more marked pixels than this.
    donors: dict[int, Marks]  # by row

    @property
    def kind(self) -> Kind:
        return "marker"

    def in_words(self) -> str:
        return "drawn marks, such as text, callipers or a ruler"

    def bears(self, picture: Floats) -> bool:
        return bool(find_marks(picture).sum() > self.usual_area)

    def give(self, picture: Floats, rng: Rng) -> Floats:
        some = (self.donors[row] for row in rng.choice(list(self.donors), _CANDIDATES))
        return min(some, key=lambda marks: abs(marks.ground - marks.ground_in(picture))).drawn_on(picture)

    def take(self, picture: Floats, rng: Rng) -> Floats:
        return without_marks(picture)[0]

    def from_donors(self, allowed: Mask) -> Self:
        return replace(self, donors={row: marks for row, marks in self.donors.items() if allowed[row]} or self.donors)


def find_markers(data: Dataset) -> tuple[list[Shortcut], Dataset]:
    """Of a data set of pictures. Also returns it without its marks, which would disturb the other searches."""
    erased, areas, marks = np.array(data.images), np.zeros(len(data), int), {}
    for row, picture in enumerate(data.images):
        plain, mask = without_marks(picture)
        lesion = np.zeros_like(mask) if data.masks is None else data.masks[row] > 0
        if mask.any() and (mask & lesion).sum() <= lesion.sum() / 2:  # A small, bright lesion can pass for a mark.
            erased[row], areas[row], marks[row] = plain, mask.sum(), lift(picture, plain, mask)
    left = np.array([after.var() / (before.var() or 1) for before, after in zip(data.images, erased, strict=True)])
    if all(left[data.strata == each].mean() < 1 - _SUBJECT for each in set(data.strata.tolist())):
        return [], data
    found: list[Shortcut] = []
    for label in labels_to_search(data):
        limits = np.unique([0, *np.quantile(areas, np.linspace(0, 0.95, 20), method="lower")]).tolist()
        usual = max(limits, key=lambda limit: excess(data, label, areas > limit))
        if excess(data, label, bearers := areas > usual):
            donors = np.flatnonzero(bearers & (data.indicators[:, label] == 1)).tolist()
            found.append(Marker(label, bearers, usual, {row: marks[row] for row in donors}))
    return found, replace(data, images=erased)
