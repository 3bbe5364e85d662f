"""What a fusion takes, what it gives back, and what it says of itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from whyserve.core.plan import Plan
from whyserve.core.types import Floats, Solver


@dataclass(frozen=True)
class SourceMaps:
    """The maps that have something to say, each as a column of [pixels, sources]."""

    names: list[str]
    visible: Floats  # clipped at 0 and scaled to [0, 1], as in the paper
    signed: Floats  # scaled to a mean magnitude of 1
    shape: tuple[int, ...]
    dropped: list[str]  # constant once clipped


def rescale(values: Floats) -> Floats:
    """Stretch to [0, 1]. A constant becomes 0."""
    spread = np.ptp(values)
    return (values - values.min()) / spread if spread else np.zeros_like(values)


def gather(maps: dict[str, Floats]) -> SourceMaps:
    """From signed [H, W] maps, by name."""
    kept = {name: values.astype(np.float64).ravel() for name, values in maps.items() if np.ptp(values.clip(0))}
    return SourceMaps(
        names=list(kept),
        visible=np.array([rescale(values.clip(0)) for values in kept.values()]).T.copy(),
        signed=np.array([values / np.abs(values).mean() for values in kept.values()]).T.copy(),
        shape=next(iter(maps.values())).shape,
        dropped=[name for name in maps if name not in kept],
    )


@dataclass(frozen=True)
class FusionContext:
    """What a fusion may use besides its sources."""

    merit: Callable[[Floats], float]  # of an [H, W] map, by asking the model; higher is better
    solver: Solver = "flow"
    seed: int = 0
    check_cancelled: Callable[[], None] = lambda: None  # called during a long fit; may raise to stop it


class Combination(NamedTuple):
    """A fusion's map and its sources' weights, before either is normalised."""

    values: Floats  # [pixels]
    weights: Floats  # [sources]
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Fused:
    values: Floats  # [H, W] in [0, 1]
    weights: dict[str, float]  # their magnitudes sum to 1
    parameters: dict[str, Any]


@dataclass(frozen=True)
class FusionSpec:
    name: str
    combine: Callable[[SourceMaps, FusionContext], Combination]
    passes: Callable[[Plan], int] = lambda plan: 0  # through the model, for one fused map
    extra_sources: tuple[str, ...] = ()  # beside the default ones, as far as the model offers them

    def fuse(self, sources: SourceMaps, context: FusionContext) -> Fused:
        """Fuse the sources. With none left, the map is blank."""
        if not sources.names:
            return Fused(np.zeros(sources.shape), {}, {"flipped": False})
        values, weights, parameters = self.combine(sources, context)
        shares = weights / (np.abs(weights).sum() or 1)
        return Fused(
            values=rescale(values).reshape(sources.shape),
            weights=dict(zip(sources.names, shares.tolist(), strict=True)),
            parameters={"flipped": False, **parameters},
        )
