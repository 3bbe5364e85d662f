"""The table of fusions, and the way from source maps to one map in [0, 1]."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from whyserve.core.types import Floats
from whyserve.explain.fusion.spec import FusionContext, FusionSpec, SourceMaps, rescale

_MODULES = (
    "rbm",
    "rbm_metric",
    "rbm_robust",
    "guided",
    "mean",
    "variance",
)

FUSIONS: dict[str, FusionSpec] = {
    spec.name: spec for spec in (import_module(f"whyserve.explain.fusion.{module}").SPEC for module in _MODULES)
}


@dataclass(frozen=True)
class Fused:
    values: Floats  # [H, W] in [0, 1]
    weights: dict[str, float]  # their magnitudes sum to 1
    parameters: dict[str, Any]


def fuse(name: str, sources: SourceMaps, context: FusionContext) -> Fused:
    """Fuse the sources. With none left, the map is blank."""
    if not sources.names:
        return Fused(np.zeros(sources.shape), {}, {"flipped": False})
    values, weights, parameters = FUSIONS[name].combine(sources, context)
    shares = weights / (np.abs(weights).sum() or 1)
    return Fused(
        values=rescale(values).reshape(sources.shape),
        weights=dict(zip(sources.names, shares.tolist(), strict=True)),
        parameters={"flipped": False, **parameters},
    )
