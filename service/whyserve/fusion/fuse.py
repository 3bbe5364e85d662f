"""The fusions, from signed [H, W] source maps to one map in [0, 1]."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from whyserve.fusion import rbm
from whyserve.schema.arrays import Floats
from whyserve.schema.methods import FusionName, Solver


@dataclass(frozen=True)
class Sources:
    """The maps that have something to say, as the paper prepares them."""

    names: list[str]
    visible: Floats  # [pixels, sources], clipped at 0 and scaled to [0, 1]
    shape: tuple[int, ...]
    dropped: list[str]  # constant once clipped


@dataclass(frozen=True)
class Fused:
    values: Floats  # [H, W] in [0, 1]
    weights: dict[str, float]  # their magnitudes sum to 1
    parameters: dict[str, Any] = field(default_factory=dict)


def rescale(values: Floats) -> Floats:
    """Stretch to [0, 1]. A constant becomes 0."""
    spread = np.ptp(values)
    return (values - values.min()) / spread if spread else np.zeros_like(values)


def gather(maps: dict[str, Floats]) -> Sources:
    scaled = {name: rescale(values.astype(np.float64).clip(0)).ravel() for name, values in maps.items()}
    names = [name for name, values in scaled.items() if values.any()]
    return Sources(
        names=names,
        visible=np.array([scaled[name] for name in names]).T.copy(),
        shape=next(iter(maps.values())).shape,
        dropped=[name for name in maps if name not in names],
    )


def fuse(name: FusionName, sources: Sources, solver: Solver = "flow", seed: int = 0) -> Fused:
    """Fuse the sources. With none left, the map is blank."""
    if not sources.names:
        return Fused(np.zeros(sources.shape), {}, {"flipped": False})
    values, weights, parameters = _FUSIONS[name](sources.visible, solver, seed)
    shares = weights / (np.abs(weights).sum() or 1)
    return Fused(
        values=rescale(values).reshape(sources.shape),
        weights=dict(zip(sources.names, shares.tolist(), strict=True)),
        parameters={"flipped": False, **parameters},
    )


# A map [pixels], the weights [sources], and what to report.
_Outcome = tuple[Floats, Floats, dict[str, Any]]


def _mean(visible: Floats, solver: Solver, seed: int) -> _Outcome:
    return visible.mean(1), np.ones(visible.shape[1]), {}


def _variance(visible: Floats, solver: Solver, seed: int) -> _Outcome:
    epsilon = 10 * float(visible.mean())
    return visible.mean(1) / (visible.std(1) + epsilon), np.ones(visible.shape[1]), {"epsilon": epsilon}


def _rbm(visible: Floats, solver: Solver, seed: int) -> _Outcome:
    machine = (rbm.fit_flow if solver == "flow" else rbm.fit_sklearn)(visible, seed)
    flipped = rbm.is_inverted(machine.hidden(visible), visible.mean(1))
    if flipped:
        machine = machine.flipped()
    settings = {"batch_size": rbm.BATCH, "learning_rate": rbm.RATE, "epochs": rbm.EPOCHS}
    return machine.hidden(visible), machine.weights, {"flipped": flipped, "solver": solver, **settings}


_FUSIONS: dict[FusionName, Callable[[Floats, Solver, int], _Outcome]] = {
    "rbm": _rbm,
    "mean": _mean,
    "variance": _variance,
}
