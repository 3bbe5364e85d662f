"""Fitting the probes' strengths, so that they bring some scans to the signature of others."""

from collections.abc import Callable

import numpy as np

from whyserve.core.types import Floats
from whyserve.workflows.shortcuts.contrast import BEYOND_ANATOMY, Contrast
from whyserve.workflows.shortcuts.probes import PROBES, apply
from whyserve.workflows.shortcuts.signature import signature

Strengths = dict[str, float]

_MOST_PROBES = 3
# Shares of the squared distance: that the probes must explain, that will do if the distance is beyond anatomy, and
# that a further probe must add.
_ALL_EXPLAIN, _MOST_EXPLAIN, _WORTH_ADDING = 0.72, 0.6, 0.015
_NATURAL = 1.5  # Classes lie about this far apart anyway, so a further probe must also cover more than that.
_HANDICAPS = {"background": 0.02}  # Noise shows most in the air, so noise in the air alone fits it nearly as well.


class Simulation:
    """How probes move the signatures of some scans."""

    def __init__(self, pictures: list[Floats], has_colour: bool) -> None:
        self._pictures, self._has_colour = pictures, has_colour
        self._before = np.array([signature(each, has_colour) for each in pictures])

    def moves(self, strengths: Strengths) -> Floats:
        """[scans, F]. The noise is the same each time, so that two strengths can be compared."""
        rng = np.random.default_rng(0)
        changed = (apply(strengths, each, rng) for each in self._pictures)
        return np.array([signature(each, self._has_colour) for each in changed]) - self._before


def single_moves(simulation: Simulation, has_colour: bool) -> dict[tuple[str, float], Floats]:
    """The moves of each probe by itself, at each of its first strengths."""
    probes = {name: probe for name, probe in PROBES.items() if has_colour or probe.kind != "colour"}
    return {(name, each): simulation.moves({name: each}) for name, probe in probes.items() for each in probe.strengths}


def fit_probes(contrast: Contrast, simulation: Simulation, usual: dict[tuple[str, float], Floats]) -> Strengths | None:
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
    if score < (_ALL_EXPLAIN if contrast.distance < BEYOND_ANATOMY else _MOST_EXPLAIN):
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
