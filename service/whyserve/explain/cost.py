"""What an explanation will cost, known before it starts.

The unit is a pass: one image through the model, forwards or backwards. A pass through the head alone, on
latent_to_prediction, counts as a share of one.
"""

import math
from collections import Counter

from whyserve.core.errors import TooCostlyError
from whyserve.core.plan import Plan
from whyserve.explain.faithfulness import score_passes
from whyserve.explain.fusion import FUSIONS
from whyserve.explain.methods import find_method, head_passes, method_passes
from whyserve.explain.sequences import sequence_passes
from whyserve.model.bundle.manifest import Manifest

_VOXELS_PER_PASS = 2**16  # as in a picture of 256 x 256
_REMEDIES = {
    "concepts": "set 'concepts' to 0",
    "fusion": "list fewer in 'fusion' or 'fuse_paths', or set 'rbm_solver' to flow",
    "traversals": "lower 'traversal_steps', or list fewer 'latents'",
    "latent_to_prediction": "lower 'samples', or leave it out of 'paths'",
    "sequences": "leave image_to_prediction out of 'paths'",
    "scores": "lower 'score_steps', or take scores out of 'include'",
}


def passes(plan: Plan, size: tuple[int, ...], spacing: list[float] | None = None) -> Counter[str]:
    """An estimate per method, and for the fusion, the scores and the traversals."""
    cost = Counter(method_passes(plan, size, spacing))
    if through_head := head_passes(plan):
        cost["latent_to_prediction"] = math.ceil(through_head * plan.head_cost)
    if plan.concepts:
        cost["concepts"] = 1 + (1 + plan.concepts) * plan.concepts_on_pixels
    if plan.sequences:
        cost["sequences"] = sequence_passes(plan.sequences)
    cost["fusion"] = len(plan.outputs(plan.fuse_paths)) * sum(FUSIONS[name].passes(plan) for name in plan.fusion)
    if "scores" in plan.include and "image_to_prediction" in plan.paths:
        is_fused = "image_to_prediction" in plan.fuse_paths
        maps = len(plan.shown if is_fused else plan.methods) + len(plan.fusion) * is_fused
        cost["scores"] = score_passes(min(maps, 1) if plan.scores_main_only else maps, plan.score_steps)
    if "traversals" in plan.include:
        cost["traversals"] = len(plan.latents) * plan.traversal_steps
    return cost


def result_bytes(plan: Plan, manifest: Manifest) -> int:
    """An upper bound on the result as JSON, where an array's number takes 16/3 bytes."""
    size, channels, classes = manifest.input.size, manifest.input.channels, len(manifest.labels)
    shown = (name for name in plan.pixel_work() if name in plan.shown)
    maps = sum(len(plan.pixel_work()[name]) for name in shown) + len(plan.outputs(plan.fuse_paths)) * len(plan.fusion)
    steps = ("traversals" in plan.include) * len(plan.latents) * plan.traversal_steps
    # A concept's patches are together no larger than one image.
    images = (
        ("input" in plan.include) + steps + plan.concepts * bool(manifest.concepts and manifest.concepts.has_examples)
    )
    numbers = math.prod(size) * (maps + plan.concepts + channels * images) + classes * (
        steps + len(plan.methods) * len(manifest.latents)
    )
    return (
        numbers * 16 // 3
        + 1024 * maps
        + 64 * plan.sequences
        + prediction_bytes(manifest) * (1 + plan.concepts + len(plan.methods))
    )


def prediction_bytes(manifest: Manifest) -> int:
    """An upper bound on a prediction as JSON, without the model's input."""
    return 2304 + sum(6 * len(label.encode()) + 128 for label in manifest.labels) + 256 * len(manifest.latents)


def check_cost(plan: Plan, size: tuple[int, ...], limit: int, spacing: list[float] | None = None) -> int:
    """Returns the passes in all. A volume's count by its voxels, so fewer of them reach the limit."""
    cost = passes(plan, size, spacing)
    if len(size) == 3:
        limit = min(limit, limit * _VOXELS_PER_PASS // math.prod(size))
    if (total := cost.total()) > limit:
        parts = [
            f"{name} takes {count:,}: {_REMEDIES.get(name) or find_method(name)[0].remedy}."
            for name, count in cost.most_common(3)
            if count >= max(cost.values()) / 10
        ]
        raise TooCostlyError(
            f"This explanation would take about {total:,} passes of the model, over the limit of {limit:,}. "
            f"Of those, {' '.join(parts)} WHYSERVE_MAX_PASSES sets the limit."
        )
    return total
