"""What an explanation will cost, known before it starts.

The unit is a pass: one image through the model, forwards or backwards. The latent_to_prediction path
and the concepts' integration run only the head, and are not counted.
"""

from collections import Counter

from whyserve.errors import TooCostlyError
from whyserve.explain.methods import find_method
from whyserve.explain.methods.spec import Workload
from whyserve.fusion.fuse import FUSIONS
from whyserve.metrics.faithfulness import SCORE_PASSES
from whyserve.schema.plan import Plan

_REMEDIES = {
    "concepts": "set 'concepts' to 0",
    "fusion": "list fewer in 'fusion' or 'fuse_paths', or set 'rbm_solver' to flow",
    "scores": "take scores out of 'include'",
}


def passes(plan: Plan, size: int) -> Counter[str]:
    """An estimate per method, and for the fusion and the scores."""
    cost: Counter[str] = Counter()
    for name, outputs in plan.pixel_work().items():
        method, setting = find_method(name)
        cost[name] = method.passes(Workload(plan, size, len(outputs), setting))
    if plan.concepts:
        cost["concepts"] = 1
    cost["fusion"] = len(plan.outputs(plan.fuse_paths)) * sum(FUSIONS[name].passes(plan) for name in plan.fusion)
    if "scores" in plan.include and "image_to_prediction" in plan.paths:
        is_fused = "image_to_prediction" in plan.fuse_paths
        shown = {*plan.methods, *(plan.sources if "sources" in plan.include and is_fused else ())}
        maps = len(shown) + len(plan.fusion) * is_fused
        cost["scores"] = SCORE_PASSES * (maps + bool(maps))  # A random map is scored beside them.
    return cost


def check_cost(plan: Plan, size: int, limit: int) -> None:
    cost = passes(plan, size)
    if (total := cost.total()) > limit:
        parts = [
            f"{name} takes {count:,}: {_REMEDIES.get(name) or find_method(name)[0].remedy}."
            for name, count in cost.most_common(3)
            if count >= max(cost.values()) / 10
        ]
        raise TooCostlyError(
            f"This explanation would take about {total:,} passes of the model, over the limit of {limit:,}. "
            f"Of those, {' '.join(parts)}"
        )
