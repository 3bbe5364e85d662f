"""Borders: a flat frame, bar or corner at the edge of one class's scans, as a collimator, a lens or padding leaves."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from whyserve.core.types import Floats, Mask
from whyserve.datasets.dataset import Dataset
from whyserve.workflows.shortcuts.background import from_edge
from whyserve.workflows.shortcuts.shortcut import Kind, Rng, Shortcut, excess, labels_to_search, planes_of

_LEVELS = 48
_REACH = 1 / 5  # of the side: how far in a border may go
# A pixel's excess is how much more often the class's scans lie beyond some level there.
_CORE_EXCESS, _FRINGE_EXCESS = 0.4, 0.15
_LEAST_AREA = 0.004  # of the picture
_FLAT = 0.015  # the median deviation within a border. Anatomy that reaches the edge varies more.
_BORNE = 0.8  # of the core


class Region(NamedTuple):
    """[H, W] each."""

    core: Mask
    whole: Mask
    signs: Floats  # 1 where the border is brighter than usual, and -1 where it is darker
    limits: Floats  # the grey level that it lies beyond

    def covered(self, grey: Floats) -> Mask:
        return self.whole & (self.signs * (grey - self.limits) > 0)

    def is_in(self, grey: Floats) -> bool:
        return bool(self.covered(grey)[self.core].mean() >= _BORNE)


@dataclass(frozen=True)
class Border(Shortcut):
    region: Region
    donors: dict[int, Floats]  # by row: pictures of the class that have it
    plain: dict[int, Floats]  # and pictures that lack it

    @property
    def kind(self) -> Kind:
        return "border"

    def in_words(self) -> str:
        shade = "bright" if self.region.signs[self.region.core].mean() > 0 else "dark"
        return f"a {shade} frame, bar or corner at the edge"

    def bears(self, picture: Floats) -> bool:
        return self.region.is_in(_grey(picture))

    def give(self, picture: Floats, rng: Rng) -> Floats:
        donor = self.donors[rng.choice(list(self.donors))]
        return np.where(self.region.covered(_grey(donor)), donor, picture)

    def take(self, picture: Floats, rng: Rng) -> Floats:
        covered = ndimage.binary_dilation(self.region.covered(_grey(picture)))
        return np.where(covered, self.plain[rng.choice(list(self.plain))], picture)

    def from_donors(self, allowed: Mask) -> Self:
        donors, plain = ({row: each[row] for row in each if allowed[row]} or each for each in (self.donors, self.plain))
        return replace(self, donors=donors, plain=plain)


def find_borders(data: Dataset) -> list[Shortcut]:
    """Of a data set of pictures. The bearers of a border are left out of the further search, as those of a look are."""
    greys, is_searched = np.array(list(map(_grey, data.images))), np.ones(len(data), bool)
    found: list[Shortcut] = []
    while True:
        rest, guesses = data.select(is_searched), []
        for label in labels_to_search(rest):
            own, others = (is_searched & (data.indicators[:, label] == each) for each in (1, 0))
            if region := _region(greys[own], greys[others]):
                bearers = np.array(list(map(region.is_in, greys)))
                share, cores = excess(rest, label, bearers[is_searched]), greys[own & bearers][:, region.core]
                if share and (unevenness := np.median(np.abs(cores - np.median(cores, 1)[:, None]))) <= _FLAT:
                    guesses.append((share * (1 - unevenness / _FLAT / 2), label, region, bearers))
        if not guesses:
            return found
        _, label, region, bearers = max(guesses, key=lambda guess: guess[0])
        having = bearers & (data.indicators[:, label] == 1)
        donors, plain = (
            {row: data.images[row] for row in np.flatnonzero(each).tolist()} for each in (having, ~bearers)
        )
        found.append(Border(label, bearers, region, donors, plain))
        is_searched &= ~bearers


def _grey(picture: Floats) -> Floats:
    return planes_of(picture).mean((0, 1))


def _region(own: Floats, others: Floats) -> Region | None:
    """Where two stacks of grey pictures differ at the edge and not in the middle, by each pixel's distributions."""
    below_own, below_others = _shares_below(own), _shares_below(others)
    # The level between the two is left out, so that a shift of less than one counts for nothing.
    excesses = np.concatenate([below_others[:-1] - below_own[1:], below_own[:-1] - below_others[1:]])
    largest, shape = excesses.max(0), own.shape[1:]
    # Of the levels that part the two about equally well, the one nearest to the class's own.
    is_good = (excesses >= largest - 0.03).reshape(2, -1, *shape)
    is_brighter = is_good[0].any(0)
    limits = np.where(is_brighter, _LEVELS - is_good[0, ::-1].argmax(0) - 0.5, is_good[1].argmax(0) + 1.5) / _LEVELS
    is_middle = np.zeros(shape, bool)
    is_middle[*(slice(round(side * _REACH), side - round(side * _REACH)) for side in shape)] = True
    core = from_edge(largest >= max(_CORE_EXCESS, 0.8 * largest.max()))
    if core.mean() < _LEAST_AREA or core[is_middle].mean() > 0.02:
        return None
    whole = ndimage.binary_propagation(core, mask=(largest >= _FRINGE_EXCESS) & ~is_middle)
    return Region(core, whole, np.where(is_brighter, 1.0, -1.0), limits)


def _shares_below(greys: Floats) -> Floats:
    """[levels, H, W]: the share of the pictures that are in each level's bin, or in a lower one."""
    bins, pixels = (greys * _LEVELS).astype(int).clip(0, _LEVELS - 1), np.arange(greys[0].size).reshape(greys.shape[1:])
    counts = np.bincount((bins * pixels.size + pixels).ravel(), minlength=_LEVELS * pixels.size)
    return counts.reshape(_LEVELS, *pixels.shape).cumsum(0) / len(greys)
