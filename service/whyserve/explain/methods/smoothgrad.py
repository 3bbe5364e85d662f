"""SmoothGrad (Smilkov et al. 2017)."""

from whyserve.explain.backends import Capability
from whyserve.explain.gradients import Batch, apart, chunked, noisy
from whyserve.explain.methods.spec import MethodSpec
from whyserve.explain.subject import Maps, Subject, random_stream
from whyserve.schema.plan import Plan

SAMPLES = 32
NOISE = 0.15


def smoothgrad(subject: Subject, plan: Plan) -> Maps:
    """The mean saliency of noisy copies of the input."""
    rng = random_stream(plan.seed, "smoothgrad")

    def batch(part: slice) -> Batch:
        return apart(noisy(subject, part, NOISE, rng), 1 / SAMPLES)

    parameters = {"samples": SAMPLES, "noise": NOISE, "seed": plan.seed, "absolute": True}
    return Maps(chunked(subject, SAMPLES, batch, absolute=True), parameters)


SPEC = MethodSpec(
    "smoothgrad", smoothgrad, passes=lambda work: SAMPLES * (1 + work.outputs), needs=(Capability.GRADIENTS,)
)
