"""What an explanation will cost, known before it starts.

The unit is a pass: one image through the model, forwards or backwards. The latent_to_prediction path
runs only the head, and is not counted.
"""

import math
from collections import Counter

from whyserve.errors import TooCostlyError
from whyserve.plan import Plan
from whyserve.schema import methods
from whyserve.schema.methods import split_setting

_SCORE = 2 * 33 + 61  # two curves of 32 steps, and IROF's of about 60
_MERIT = 2 * 7
_GUIDED_STEPS = 13  # the mean, and two rounds of six
# Its time grows with the pixels, as a pass's does.
_SKLEARN_FIT = 5000

_REMEDIES = {
    "expected_gradients": "lower 'samples', or list fewer 'latents'",
    "occlusion": "raise 'occlusion_stride'",
    "fusion": "list fewer in 'fusion' or 'fuse_paths', or set 'rbm_solver' to flow",
    "scores": "take scores out of 'include'",
}
_OTHER_REMEDY = "list fewer 'methods', 'fuse' sources or 'latents'"


def passes(plan: Plan, size: int) -> Counter[str]:
    """An upper estimate per method, and for the fusion and the scores."""
    fused = len(plan.outputs(plan.fuse_paths))
    cost = Counter({name: _method(name, len(outputs), plan, size) for name, outputs in plan.pixel_work().items()})
    merits = {"rbm_metric": 2, "guided": len(plan.fuse) + _GUIDED_STEPS}
    fits = len({"rbm", "rbm_metric"} & set(plan.fusion)) * (plan.rbm_solver == "sklearn")
    cost["fusion"] = fused * (_MERIT * sum(merits.get(name, 0) for name in plan.fusion) + fits * _SKLEARN_FIT)
    if "scores" in plan.include and "image_to_prediction" in plan.paths:
        is_fused = "image_to_prediction" in plan.fuse_paths
        shown = {*plan.methods, *(plan.fuse if "sources" in plan.include and is_fused else ())}
        cost["scores"] = _SCORE * (1 + len(shown) + len(plan.fusion) * is_fused)
    return cost


def _method(name: str, outputs: int, plan: Plan, size: int) -> int:
    method, setting = split_setting(name)
    per_sample = 1 + outputs
    return {
        "expected_gradients": plan.samples * per_sample,
        "integrated_gradients": methods.INTEGRATION_STEPS * per_sample,
        "gradient_shap": methods.NOISY_SAMPLES * per_sample,
        "smoothgrad": methods.NOISY_SAMPLES * per_sample,
        "occlusion": (math.ceil((size - plan.occlusion_window) / plan.occlusion_stride) + 1) ** 2,
        "lime": max(methods.LIME_SAMPLES, 3 * (setting or 0)),  # SLIC may make more segments than asked for.
        methods.IMAGE: 0,
    }.get(method, 4 * outputs)


def check_cost(plan: Plan, size: int, limit: int) -> None:
    cost = passes(plan, size)
    if (total := cost.total()) > limit:
        parts = [
            f"{name} takes {count:,}: {_REMEDIES.get(name, _OTHER_REMEDY)}."
            for name, count in cost.most_common(3)
            if count >= max(cost.values()) / 10
        ]
        raise TooCostlyError(
            f"This explanation would take about {total:,} passes of the model, over the limit of {limit:,}. "
            f"Of those, {' '.join(parts)}"
        )
