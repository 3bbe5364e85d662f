"""Looks: an exposure, a colour, a texture or a background that sets one class's scans apart as a whole.

The class's signatures are set against the others'. Anatomy moves a signature too, so a difference counts only if the
probes reproduce it: applied to the other scans, they must bring those to the class's signature.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from whyserve.core.types import Floats, Mask
from whyserve.datasets.dataset import Dataset
from whyserve.workflows.shortcuts.background import backgrounds_differ
from whyserve.workflows.shortcuts.probes import PROBES, apply
from whyserve.workflows.shortcuts.shortcut import Kind, Rng, Shortcut, excess, labels_to_search
from whyserve.workflows.shortcuts.signature import signature, some_planes

Strengths = dict[str, float]

_SIMULATED = 24  # scans, to which the probes are applied
_MOST_PROBES = 3
# Distances are Mahalanobis distances, so in standard deviations between the scans of one group.
_LEAST_DISTANCE, _TWO_GROUPS = 2.0, 5.0
# Shares of the squared distance: that the first probe must explain, that all must, and that a further one must add.
_FIRST_EXPLAINS, _ALL_EXPLAIN, _WORTH_ADDING = 0.5, 0.72, 0.015
_NATURAL = 1.5  # Classes differ by about this much anyway, so a further probe must also cover more than that.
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


@dataclass(frozen=True)
class Look(Shortcut):
    strengths: Strengths  # by probe, the one that explains most first
    contrast: Contrast
    has_colour: bool

    @property
    def kind(self) -> Kind:
        return PROBES[next(iter(self.strengths))].kind

    def in_words(self) -> str:
        words = (PROBES[name].more if each > 0 else PROBES[name].less for name, each in self.strengths.items())
        return " and ".join(dict.fromkeys(words))

    def bears(self, picture: Floats) -> bool:
        return bool(self.contrast.has(signature(some_planes(picture), self.has_colour)))

    def give(self, picture: Floats, rng: Rng) -> Floats:
        return apply(self.strengths, picture, rng)

    def take(self, picture: Floats, rng: Rng) -> Floats:
        for name in reversed(PROBES):
            picture = apply({name: -self.strengths[name]}, picture, rng) if name in self.strengths else picture
        return picture

    @property
    def can_be_taken(self) -> bool:
        """Noise cannot, and lost detail cannot be put back."""
        return all(PROBES[name].less for name in self.strengths)

    def vary(self, picture: Floats, rng: Rng) -> Floats:
        shares = {name: rng.uniform(-0.5 * bool(PROBES[name].less), 0.5) for name in self.strengths}
        varied = {name: share * self.strengths[name] for name, share in shares.items()}
        return apply(varied | ({"hue": rng.uniform(0, 2 * np.pi)} if "hue" in varied else {}), picture, rng)


class _Simulation:
    """How probes move the signatures of some scans."""

    def __init__(self, pictures: list[Floats], has_colour: bool) -> None:
        self._pictures, self._has_colour = pictures, has_colour
        self._before = np.array([signature(each, has_colour) for each in pictures])

    def moves(self, strengths: Strengths) -> Floats:
        """[scans, F]. The noise is the same each time, so that two strengths can be compared."""
        rng = np.random.default_rng(0)
        changed = (apply(strengths, each, rng) for each in self._pictures)
        return np.array([signature(each, self._has_colour) for each in changed]) - self._before


def find_looks(data: Dataset, has_colour: bool) -> list[Shortcut]:
    """At most one for each class, of a data set of pictures in random order.

    The bearers of a look are left out of the further search. Otherwise every other class would stand out by its lack.
    """
    pictures = list(map(some_planes, data.images))
    signatures = np.array([signature(each, has_colour) for each in pictures])
    trials = [
        (name, strength)
        for name, probe in PROBES.items()
        for strength in probe.strengths
        if has_colour or probe.kind != "colour"
    ]
    shared = _Simulation(pictures[:_SIMULATED], has_colour)
    moves: dict[tuple[str, float], Floats] = {}
    found: list[Shortcut] = []
    is_searched, tried = np.ones(len(data), bool), set[int]()
    while True:
        rest, guesses = data.select(is_searched), []
        for label in set(labels_to_search(rest)) - tried:
            contrast = _contrast(rest, label, signatures[is_searched])
            lacks = is_searched & ~contrast.has(signatures) & (data.indicators[:, label] == 0)
            share = excess(rest, label, contrast.has(signatures[is_searched]))
            if contrast.distance >= _LEAST_DISTANCE and share and lacks[:_SIMULATED].any():
                moves = moves or {trial: shared.moves(dict([trial])) for trial in trials}
                has = is_searched & contrast.has(signatures) & (data.indicators[:, label] == 1)
                in_background = backgrounds_differ(
                    *([pictures[at] for at in np.flatnonzero(rows)[:_SIMULATED]] for rows in (has, lacks))
                )
                usual = {
                    trial: each[lacks[:_SIMULATED]].mean(0)
                    for trial, each in moves.items()
                    if in_background or PROBES[trial[0]].kind != "background"
                }
                if (explained := max(map(contrast.explained, usual.values()))) >= _FIRST_EXPLAINS:
                    guesses.append((share * explained, label, contrast, lacks, usual))
        if not guesses:
            return found
        _, label, contrast, lacks, usual = max(guesses, key=lambda guess: guess[0])
        tried.add(label)
        simulation = _Simulation([pictures[row] for row in np.flatnonzero(lacks)[:_SIMULATED]], has_colour)
        if strengths := _fit(contrast, simulation, usual):
            found.append(Look(label, contrast.has(signatures), strengths, contrast, has_colour))
            is_searched &= ~found[-1].bearers


def _contrast(data: Dataset, label: int, signatures: Floats) -> Contrast:
    """Between the class and the others. If the scans fall into two clear groups along that line, between those: not
    all of the class need have the look, and some others may."""
    own, others = (data.indicators[:, label] == each for each in (1, 0))
    plain = grouped = Contrast.between(signatures[own], signatures[others])
    for _ in range(8):
        if not excess(data, label, has := grouped.has(signatures)):
            return plain
        grouped = Contrast.between(signatures[own & has], signatures[others & ~has])
    return grouped if grouped.distance >= _TWO_GROUPS else plain


def _fit(contrast: Contrast, simulation: _Simulation, usual: dict[tuple[str, float], Floats]) -> Strengths | None:
    """Add probes one by one, and tune their strengths each time. `usual` is each trial's move by itself."""

    def explained(strengths: Strengths) -> float:
        return contrast.explained(simulation.moves(strengths).mean(0))

    best, score = dict[str, float](), 0.0
    for _ in range(_MOST_PROBES):
        so_far = simulation.moves(best).mean(0)
        # Moves roughly add up, which says what is worth simulating. Those so far may have overshot.
        ranked = sorted(usual, key=lambda at: -max(contrast.explained(s * so_far + usual[at]) for s in (0.6, 0.8, 1)))
        firsts = {name: strength for name, strength in reversed(ranked) if name not in best}
        names = [name for name in dict.fromkeys(name for name, _ in ranked) if name in firsts][:3]
        gain, strengths = max((_tuned(best | {name: firsts[name]}, explained) for name in names), key=lambda at: at[0])
        if gain < score + max(_WORTH_ADDING, (_NATURAL / contrast.distance) ** 2):
            break
        best, score = strengths, gain
    if score < _ALL_EXPLAIN:
        return None
    losses = {name: explained({other: each for other, each in best.items() if other != name}) for name in best}
    return {name: float(best[name]) for name in sorted(best, key=losses.__getitem__)}


def _tuned(strengths: Strengths, explained: Callable[[Strengths], float]) -> tuple[float, Strengths]:
    """Coordinate search, in ever finer steps."""
    score = explained(strengths)
    for step in (1.35, 1.16, 1.08):
        for name in strengths:
            for factor in (step, 1 / step):
                if (gain := explained(trial := strengths | {name: strengths[name] * factor})) > score:
                    score, strengths = gain, trial
                    break
    return score, strengths
