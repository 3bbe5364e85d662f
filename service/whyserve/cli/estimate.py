"""Before `whyserve explain` starts: what it will compute, about how long that takes, and what makes it shorter."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from whyserve.cli.console import complain
from whyserve.core.options import ExplainOptions
from whyserve.core.plan import Plan
from whyserve.core.types import IMAGE, split_setting
from whyserve.explain.cost import passes
from whyserve.explain.description import ModelDescription
from whyserve.explain.methods import METHODS
from whyserve.explain.planning import check_names, with_defaults
from whyserve.images.readers.arrays import as_npy
from whyserve.model.bundle.manifest import Capability

if TYPE_CHECKING:
    from whyserve.api.verbs import Verbs

_FEW_PASSES = 30  # Timing the model would take longer than these.
_LONG_PROBE_SECONDS, _PROBE_SECONDS = 1.0, 0.15
_WORTHWHILE = 0.8  # A flag is named if it cuts the time to this share.


class Rates(NamedTuple):
    """Seconds per pass."""

    forward: float
    gradient: float

    def seconds(self, cost: Counter[str]) -> float:
        return sum(count * (self.gradient if _takes_gradients(name) else self.forward) for name, count in cost.items())


def announce_work(model: "Verbs", options: dict[str, Any], count: int) -> None:
    """`count` images are to be explained with these options."""
    described = model.description
    parsed = ExplainOptions.parse(options)
    asked = {split_setting(name)[0] for name in (*(parsed.methods or ()), *(parsed.fuse or ()))} - {IMAGE}
    if not asked <= set(described.offers.methods) & set(METHODS) or not set(parsed.fusion) <= {
        *described.offers.fusion
    }:
        return  # The model will say what is wrong, or it knows names that are not known here.
    check_names(parsed)
    plan = with_defaults(parsed, described, described.offers, described.standard)
    cost = passes(plan, described.input.shape[1:])
    complain(f"Computing {_in_words(plan)}: {cost.total():,} passes of the model{' for each image' * (count > 1)}.")
    if cost.total() <= _FEW_PASSES:
        complain(f"That takes a few seconds at most{' for each' * (count > 1)}.")
        return
    rates = _measure(model, options, any(map(_takes_gradients, cost)))
    whole, shorter = rates.seconds(cost), []
    for changes in _shortcuts(plan, described):
        seconds = rates.seconds(_cost({**options, **changes}, described))
        if seconds <= _WORTHWHILE * whole and _about(count * seconds) != _about(count * whole):
            flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in changes.items())
            shorter.append(f"\n  {_about(count * seconds)} with {flags}")
    in_all = f" for the {count} images" * (count > 1)
    complain(f"That takes {_about(count * whole)}{in_all}.{' It would take' * bool(shorter)}{''.join(shorter)}")


def _takes_gradients(stage: str) -> bool:
    method = METHODS.get(split_setting(stage)[0])
    return method is not None and Capability.GRADIENTS in method.needs


def _cost(options: dict[str, Any], model: ModelDescription) -> Counter[str]:
    return passes(
        with_defaults(ExplainOptions.parse(options), model, model.offers, model.standard), model.input.shape[1:]
    )


def _in_words(plan: Plan) -> str:
    parts = ["concepts"] * bool(plan.concepts) + [", ".join(plan.methods)] * bool(plan.methods)
    if plan.fuse_paths:
        parts.append(f"the {', '.join(plan.fusion)} fusion of {len(plan.sources)} sources")
    parts += [name for name in ("scores", "traversals") if name in plan.include]
    return "; ".join(parts) or "the prediction"


def _shortcuts(plan: Plan, model: ModelDescription) -> Iterator[dict[str, Any]]:
    """Changes of options that may save time."""
    unscored = {"include": ",".join(name for name in plan.include if name != "scores") or "none"}
    yield {"fusion": "none"}
    yield unscored
    if plan.fuse_paths and "scores" in plan.include:
        yield {"fusion": "none", **unscored}
    if "image_to_latent" in plan.paths and "image_to_prediction" in plan.paths:
        yield {"paths": "image_to_prediction"}
    yield {"samples": max(1, plan.samples // 4)}
    yield {"occlusion_stride": min(plan.occlusion_window, 2 * plan.occlusion_stride)}
    if "grad_cam" in model.offers.methods and len(plan.methods) > 1 and "image_to_prediction" in plan.paths:
        yield {"methods": "grad_cam", "fusion": "none", **unscored}


def _measure(model: "Verbs", options: dict[str, Any], gradients: bool) -> Rates:
    """Time a small explanation. On a fast model that is mostly start-up, so a larger one follows."""
    described, methods = model.description.input, ["occlusion", *["expected_gradients"] * gradients]
    size, image = max(described.shape[1:]), as_npy(np.full(described.shape, np.mean(described.range), np.float32))
    options = {name: value for name, value in options.items() if name not in ("frame", "window")} | {
        "preprocess": "none"
    }

    def probe(across: int) -> Rates:
        window = -(-size // across)
        small = {**options, "methods": ",".join(methods), "fusion": "none", "include": "none"}
        small |= {"samples": across * across // 2, "occlusion_window": window, "occlusion_stride": window}
        timings, cost = model.explain(image, **small).provenance.timings, _cost(small, model.description)
        # Each method also evaluates the image itself.
        forward, *gradient = (timings[name] / (cost[name] + 1) for name in methods)
        return Rates(forward, gradient[0] if gradient else forward)

    rates = probe(2)
    if (spent := 5 * sum(rates)) > _LONG_PROBE_SECONDS:
        return rates
    return probe(
        min(8 if len(described.shape) == 3 else 4, max(3, round(2 * (_PROBE_SECONDS / max(spent, 1e-3)) ** 0.5)))
    )


def _about(seconds: float) -> str:
    if seconds < 1:
        return "under a second"
    return f"about {seconds:.0f} s" if seconds < 120 else f"about {seconds / 60:.0f} min"
