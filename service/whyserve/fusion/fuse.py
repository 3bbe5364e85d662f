"""The fusions, from source maps to one map in [0, 1]."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from whyserve.fusion import guided, rbm, robust
from whyserve.fusion.sources import Sources, rescale
from whyserve.schema.arrays import Floats
from whyserve.schema.methods import FusionName, Solver


@dataclass(frozen=True)
class Context:
    """What a fusion may use besides its sources."""

    merit: Callable[[Floats], float]  # of an [H, W] map, by asking the model; higher is better
    solver: Solver = "flow"
    seed: int = 0
    pulse: Callable[[], None] = lambda: None  # called during a long fit; may raise to stop it


@dataclass(frozen=True)
class Fused:
    values: Floats  # [H, W] in [0, 1]
    weights: dict[str, float]  # their magnitudes sum to 1
    parameters: dict[str, Any]


def fuse(name: FusionName, sources: Sources, context: Context) -> Fused:
    """Fuse the sources. With none left, the map is blank."""
    if not sources.names:
        return Fused(np.zeros(sources.shape), {}, {"flipped": False})
    values, weights, parameters = _FUSIONS[name](sources, context)
    shares = weights / (np.abs(weights).sum() or 1)
    return Fused(
        values=rescale(values).reshape(sources.shape),
        weights=dict(zip(sources.names, shares.tolist(), strict=True)),
        parameters={"flipped": False, **parameters},
    )


class _Outcome(NamedTuple):
    values: Floats  # [pixels]
    weights: Floats  # [sources]
    parameters: dict[str, Any]


def _mean(sources: Sources, context: Context) -> _Outcome:
    return _Outcome(sources.visible.mean(1), np.ones(len(sources.names)), {})


def _variance(sources: Sources, context: Context) -> _Outcome:
    visible = sources.visible
    epsilon = 10 * float(visible.mean())
    return _Outcome(visible.mean(1) / (visible.std(1) + epsilon), np.ones(len(sources.names)), {"epsilon": epsilon})


def _fitted(sources: Sources, context: Context, is_inverted: Callable[[Floats], bool]) -> _Outcome:
    if context.solver == "flow":
        machine = rbm.fit_flow(sources.visible, context.seed)
    else:
        machine = rbm.fit_sklearn(sources.visible, context.seed, context.pulse)
    if flipped := is_inverted(machine.hidden(sources.visible)):
        machine = machine.flipped()
    settings = {"solver": context.solver, "batch_size": rbm.BATCH, "learning_rate": rbm.RATE, "epochs": rbm.EPOCHS}
    return _Outcome(machine.hidden(sources.visible), machine.weights, {"flipped": flipped, **settings})


def _rbm(sources: Sources, context: Context) -> _Outcome:
    return _fitted(sources, context, lambda values: rbm.is_inverted(values, sources.visible.mean(1)))


def _rbm_metric(sources: Sources, context: Context) -> _Outcome:
    def scores_better_inverted(values: Floats) -> bool:
        return bool(context.merit(-values.reshape(sources.shape)) > context.merit(values.reshape(sources.shape)))

    return _fitted(sources, context, scores_better_inverted)


def _rbm_robust(sources: Sources, context: Context) -> _Outcome:
    weights = robust.fit_em(robust.votes(sources.visible)).weights
    flipped = rbm.is_inverted(sources.visible @ weights, sources.visible.mean(1))
    # A source that disagrees with the rest is ignored, not inverted: it may be the one that is right.
    weights = (-weights if flipped else weights).clip(0)
    if not weights.any():
        weights = np.ones_like(weights)
    return _Outcome(sources.visible @ weights, weights, {"flipped": flipped, "top_share": robust.TOP_SHARE})


def _guided(sources: Sources, context: Context) -> _Outcome:
    weights, candidates = guided.search(sources.signed, lambda values: context.merit(values.reshape(sources.shape)))
    return _Outcome(sources.signed @ weights, weights, {"candidates": candidates})


_FUSIONS: dict[FusionName, Callable[[Sources, Context], _Outcome]] = {
    "rbm": _rbm,
    "rbm_metric": _rbm_metric,
    "rbm_robust": _rbm_robust,
    "guided": _guided,
    "mean": _mean,
    "variance": _variance,
}
