"""What a fusion says of itself, what it may use, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from whyserve.fusion.sources import Sources
from whyserve.schema.arrays import Floats
from whyserve.schema.names import Solver
from whyserve.schema.plan import Plan


@dataclass(frozen=True)
class Context:
    """What a fusion may use besides its sources."""

    merit: Callable[[Floats], float]  # of an [H, W] map, by asking the model; higher is better
    solver: Solver = "flow"
    seed: int = 0
    pulse: Callable[[], None] = lambda: None  # called during a long fit; may raise to stop it


class Outcome(NamedTuple):
    """At any scale."""

    values: Floats  # [pixels]
    weights: Floats  # [sources]
    parameters: dict[str, Any]


@dataclass(frozen=True)
class FusionSpec:
    name: str
    combine: Callable[[Sources, Context], Outcome]
    passes: Callable[[Plan], int] = lambda plan: 0  # through the model, for one fused map
    extra_sources: tuple[str, ...] = ()  # beside the default ones, as far as the model offers them
