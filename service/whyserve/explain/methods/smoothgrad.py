"""SmoothGrad (Smilkov et al. 2017)."""

from whyserve.core.plan import Plan
from whyserve.explain.explicand import PAIR, Explicand, GradientBatch, Maps, chunked, random_stream, ungrouped
from whyserve.explain.methods.spec import MethodSpec
from whyserve.model.bundle.manifest import Capability

SAMPLES = 32
NOISE = 0.15  # of the model's range


def smoothgrad(explicand: Explicand, plan: Plan) -> Maps:
    """The mean saliency of noisy copies of the input."""
    rng = random_stream(plan.seed, "smoothgrad")

    def batch(part: slice) -> GradientBatch:
        return ungrouped(explicand.noisy(part, NOISE, rng), 1 / SAMPLES)

    parameters = {"samples": SAMPLES, "noise": NOISE, "seed": plan.seed, "absolute": True}
    values, errors = chunked(explicand, SAMPLES, batch, absolute=True, contrast=PAIR)
    return Maps(values, parameters, standard_errors=errors)


SPEC = MethodSpec(
    "smoothgrad",
    smoothgrad,
    passes=lambda work: SAMPLES * (1 + work.outputs),
    needs=(Capability.GRADIENTS,),
    title="Sensitive pixels, smoothed",
)
