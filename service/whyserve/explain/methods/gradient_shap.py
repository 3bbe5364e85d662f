"""Gradient SHAP (Lundberg and Lee 2017)."""

from whyserve.core.plan import Plan
from whyserve.explain.explicand import (
    PAIR,
    Explicand,
    GradientBatch,
    Maps,
    chunked,
    per_row,
    random_stream,
    stratified_draws,
    ungrouped,
)
from whyserve.explain.methods.spec import MethodSpec
from whyserve.model.bundle.manifest import Capability

SAMPLES = 32
NOISE = 0.1  # of the model's range


def gradient_shap(explicand: Explicand, plan: Plan) -> Maps:
    """Expected gradients from the baseline to noisy copies of the input."""
    rng = random_stream(plan.seed, "gradient_shap")
    start = explicand.network.tensor(explicand.baseline)
    alphas = stratified_draws(1, SAMPLES, 1, rng)[1]

    def batch(part: slice) -> GradientBatch:
        ends = explicand.noisy(part, NOISE, rng)
        return ungrouped(start + per_row(alphas[part], start) * (ends - start), (ends - start) / SAMPLES)

    parameters = {"samples": SAMPLES, "noise": NOISE, "seed": plan.seed, **explicand.describe_baseline()}
    values, errors = chunked(explicand, SAMPLES, batch, contrast=PAIR)
    return Maps(values, parameters, explicand.at(explicand.baseline), errors)


SPEC = MethodSpec(
    "gradient_shap",
    gradient_shap,
    passes=lambda work: SAMPLES * (1 + work.outputs),
    needs=(Capability.GRADIENTS,),
    title="Pixel by pixel, with noise",
)
