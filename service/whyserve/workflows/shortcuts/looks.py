"""Looks: an exposure, a colour, a texture or a background that sets one class's scans apart as a whole.

The class's signatures are set against the others'. Anatomy moves a signature too, so a difference counts only if the
probes reproduce it: applied to the other scans, they must bring those to the class's signature.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from whyserve.core.types import Floats, Mask
from whyserve.datasets.dataset import Dataset
from whyserve.workflows.shortcuts.background import background_change
from whyserve.workflows.shortcuts.probes import PROBES, apply, is_grey, resized
from whyserve.workflows.shortcuts.shortcut import SAME_SCANS, Kind, Rng, Shortcut, excess, labels_to_search, overlap
from whyserve.workflows.shortcuts.signature import signature, some_planes

Strengths = dict[str, float]

_SIMULATED = 24  # scans, to which the probes are applied
_MOST_PROBES = 3
# Distances are Mahalanobis distances, so in standard deviations between the scans of one group.
_LEAST_DISTANCE, _TWO_GROUPS, _BEYOND_ANATOMY = 2.0, 5.0, 7.5
# Shares of the squared distance: that the first probe must explain, that all must, and that a further one must add.
_FIRST_EXPLAINS, _ALL_EXPLAIN, _WORTH_ADDING = 0.5, 0.72, 0.015
_MOST_EXPLAIN = 0.6  # is enough of a distance beyond what anatomy has given in any data set tried
_CLEARLY_MORE = 1.3  # times
_NATURAL = 1.5  # Classes differ by about this much anyway, so a further probe must also cover more than that.
_HANDICAPS = {"background": 0.02}  # Noise shows most in the air, so noise in the air alone fits it nearly as well.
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
    size: tuple[int, ...]  # at which the probes act

    @property
    def kind(self) -> Kind:
        return PROBES[next(iter(self.strengths))].kind

    def in_words(self) -> str:
        words = (PROBES[name].more if each > 0 else PROBES[name].less for name, each in self.strengths.items())
        return " and ".join(dict.fromkeys(words))

    def bears(self, picture: Floats) -> bool:
        return bool(self.contrast.has(signature(resized(some_planes(picture), self.size), self.has_colour)))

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


def find_looks(data: Dataset, has_colour: bool, size: tuple[int, ...]) -> list[Shortcut]:
    """At most one for each class, of a data set of pictures in random order. They are searched at this size.

    The bearers of a look are left out of the further search. Otherwise every other class would stand out by its lack.
    """
    pictures = [some_planes(each[:1] if is_grey(each) and not has_colour else each) for each in data.images]
    pictures = [resized(each, size) for each in pictures]
    signatures = np.array([signature(each, has_colour) for each in pictures])
    trials = cache(lambda: _trials(_Simulation(pictures[:_SIMULATED], has_colour), has_colour))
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
                guesses.append((share * explained, label, contrast, lacking, usual, in_background))
        if not guesses:
            return found
        _, label, contrast, lacking, usual, in_background = max(guesses, key=lambda guess: guess[0])
        tried.add(label)
        # A background's outline is never matched exactly, so where no fit is close its own measures stand.
        simulation = _Simulation([pictures[row] for row in lacking], has_colour)
        if strengths := _fit(contrast, simulation, usual) or in_background:
            found.append(Look(label, contrast.has(signatures), strengths, contrast, has_colour, size))
            is_searched &= ~found[-1].bearers


def _trials(simulation: _Simulation, has_colour: bool) -> dict[tuple[str, float], Floats]:
    """The moves of each probe by itself, at each of its first strengths."""
    probes = {name: probe for name, probe in PROBES.items() if has_colour or probe.kind != "colour"}
    return {(name, each): simulation.moves({name: each}) for name, probe in probes.items() for each in probe.strengths}


def _standing_out(data: Dataset, signatures: Floats) -> dict[int, tuple[Contrast, float]]:
    """The classes whose signatures stand apart, with their `excess`. One that only lacks another's look does not."""
    contrasts = {label: _contrast(data, label, signatures) for label in labels_to_search(data)}
    bearers = {label: each.has(signatures) for label, each in contrasts.items() if each.distance >= _LEAST_DISTANCE}
    shares = {label: excess(data, label, has) for label, has in bearers.items()}

    def is_a_lack(label: int) -> bool:
        stronger = (other for other, share in shares.items() if share > _CLEARLY_MORE * shares[label])
        return any(overlap(~bearers[label], bearers[other]) >= SAME_SCANS for other in stronger)

    return {label: (contrasts[label], share) for label, share in shares.items() if share and not is_a_lack(label)}


def _contrast(data: Dataset, label: int, signatures: Floats) -> Contrast:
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
    found = [grouped(plain.has(signatures), _TWO_GROUPS), *(grouped(each, _BEYOND_ANATOMY) for each in starts)]
    return max(found, key=lambda each: each.distance)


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
        tuned = {name: _tuned(best | {name: firsts[name]}, explained) for name in names}
        gain, strengths = tuned[max(tuned, key=lambda name: tuned[name][0] - _HANDICAPS.get(PROBES[name].kind, 0))]
        if gain < score + max(_WORTH_ADDING, (_NATURAL / contrast.distance) ** 2):
            break
        best, score = strengths, gain
    if score < (_ALL_EXPLAIN if contrast.distance < _BEYOND_ANATOMY else _MOST_EXPLAIN):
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
