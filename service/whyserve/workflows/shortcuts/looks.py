"""Looks: an exposure, a colour, a texture or a background that sets one class's scans apart as a whole.

The class's signatures are set against the others'. Anatomy moves a signature too, so a difference counts only if the
probes reproduce it: applied to the other scans, they must bring those to the class's signature.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from whyserve.core.types import Floats, Mask
from whyserve.datasets.dataset import Dataset
from whyserve.workflows.shortcuts.background import Backgrounds, background_change
from whyserve.workflows.shortcuts.contrast import Contrast, contrast_of
from whyserve.workflows.shortcuts.fitting import Simulation, Strengths, fit_probes, single_moves
from whyserve.workflows.shortcuts.probes import PROBES, apply, is_grey, resized
from whyserve.workflows.shortcuts.shortcut import Kind, Rng, Shortcut, excess, labels_to_search
from whyserve.workflows.shortcuts.signature import signature, some_planes

_SIMULATED = 24  # scans, to which the probes are applied
_LEAST_DISTANCE = 2.0  # of a contrast that is worth explaining
_FIRST_EXPLAINS = 0.5  # of its square, by one probe alone
_CLEARLY_MORE = 1.3  # times


@dataclass(frozen=True)
class Look(Shortcut):
    strengths: Strengths  # by probe, the one that explains most first
    contrast: Contrast
    has_colour: bool
    size: tuple[int, ...]  # at which the probes act
    backgrounds: Backgrounds | None = None  # They tell the bearers of a background, which a signature hardly sees.

    @property
    def kind(self) -> Kind:
        return PROBES[next(iter(self.strengths))].kind

    def in_words(self) -> str:
        words = (PROBES[name].more if each > 0 else PROBES[name].less for name, each in self.strengths.items())
        return " and ".join(dict.fromkeys(words))

    def bears(self, picture: Floats) -> bool:
        planes = resized(some_planes(picture), self.size)
        if self.backgrounds:
            return self.backgrounds.has(planes)
        return bool(self.contrast.has(signature(planes, self.has_colour)))

    def give(self, picture: Floats, rng: Rng) -> Floats:
        return self._apply(self.strengths, picture, rng)

    def take(self, picture: Floats, rng: Rng) -> Floats:
        for name in reversed(PROBES):
            picture = self._apply({name: -self.strengths[name]}, picture, rng) if name in self.strengths else picture
        return picture

    @property
    def can_be_taken(self) -> bool:
        """Noise cannot, and lost detail cannot be put back."""
        return all(PROBES[name].less for name in self.strengths)

    def vary(self, picture: Floats, rng: Rng) -> Floats:
        """More or less of its own probes, and a little of two others of their kinds."""
        kinds = {PROBES[name].kind for name in self.strengths}
        kindred = [name for name, probe in PROBES.items() if probe.kind in kinds and name != "hue"]
        sizes = {name: PROBES[name].strengths[1] for name in rng.choice(kindred, 2)}
        sizes |= {name: each / 2 for name, each in self.strengths.items()}
        varied = {name: size * rng.uniform(-bool(PROBES[name].less), 1) for name, size in sizes.items()}
        return self._apply(varied | ({"hue": rng.uniform(0, 2 * np.pi)} if "hue" in varied else {}), picture, rng)

    def _apply(self, strengths: Strengths, picture: Floats, rng: Rng) -> Floats:
        """Noise that came with a small file has been enlarged with it, and a network can tell that from fine noise."""
        small = resized(picture, self.size)
        return picture + resized(apply(strengths, small, rng) - small, picture.shape[-2:])


def find_looks(data: Dataset, has_colour: bool, size: tuple[int, ...]) -> list[Shortcut]:
    """At most one for each class, of a data set of pictures in random order. They are searched at this size.

    The bearers of a look are left out of the further search. Otherwise every other class would stand out by its lack.
    """
    pictures = [some_planes(each[:1] if is_grey(each) and not has_colour else each) for each in data.images]
    pictures = [resized(each, size) for each in pictures]
    signatures = np.array([signature(each, has_colour) for each in pictures])
    trials = cache(lambda: single_moves(Simulation(pictures[:_SIMULATED], has_colour), has_colour))
    found: list[Shortcut] = []
    is_searched, tried = np.ones(len(data), bool), set[int]()
    while True:
        guesses = []
        for label, (contrast, share) in _standing_out(data.select(is_searched), signatures[is_searched]).items():
            has, truth = contrast.has(signatures), np.where(is_searched, data.indicators[:, label], -1)
            having, lacking = (np.flatnonzero(rows)[:_SIMULATED] for rows in (has & (truth == 1), ~has & (truth == 0)))
            if label in tried or lacking[0] >= _SIMULATED:
                continue
            in_background = background_change(*([pictures[row] for row in rows] for rows in (having, lacking)))
            usual = {
                trial: moves[lacking[lacking < _SIMULATED]].mean(0)
                for trial, moves in trials().items()
                if in_background or PROBES[trial[0]].kind != "background"
            }
            if (explained := max(map(contrast.explained, usual.values()))) >= _FIRST_EXPLAINS or in_background:
                guesses.append((share * explained, label, contrast, having, lacking, usual, in_background))
        if not guesses:
            return found
        _, label, contrast, having, lacking, usual, in_background = max(guesses, key=lambda guess: guess[0])
        tried.add(label)
        # A background's outline is never matched exactly, so where no fit is close its own measures stand.
        simulation = Simulation([pictures[row] for row in lacking], has_colour)
        if strengths := fit_probes(contrast, simulation, usual) or in_background:
            look = Look(label, contrast.has(signatures), strengths, contrast, has_colour, size)
            if look.kind == "background":
                backgrounds = Backgrounds.of(*([pictures[row] for row in rows] for rows in (having, lacking)))
                bearers = np.array(list(map(backgrounds.has, pictures)))
                look = replace(look, bearers=bearers, backgrounds=backgrounds)
            if _own_excess(data, label, look.bearers):
                found.append(look)
                is_searched &= ~look.bearers


def _standing_out(data: Dataset, signatures: Floats) -> dict[int, tuple[Contrast, float]]:
    """The classes whose signatures stand apart, each with its `excess`."""
    contrasts = {label: contrast_of(data, label, signatures) for label in labels_to_search(data)}
    return {
        label: (each, share)
        for label, each in contrasts.items()
        if each.distance >= _LEAST_DISTANCE and (share := _own_excess(data, label, each.has(signatures)))
    }


def _own_excess(data: Dataset, label: int, bearers: Mask) -> float:
    """0 where the class only lacks what another class has."""
    share, lacks = excess(data, label, bearers), (excess(data, other, ~bearers) for other in labels_to_search(data))
    return share if share and max(lacks) <= _CLEARLY_MORE * share else 0
