"""Gradient SHAP (Lundberg and Lee 2017)."""

from whyserve.explain.backends import Capability
from whyserve.explain.gradients import Batch, apart, chunked, noisy, per_row, stratified_draws
from whyserve.explain.methods.spec import MethodSpec
from whyserve.explain.subject import Maps, Subject, random_stream
from whyserve.schema.plan import Plan

SAMPLES = 32
NOISE = 0.1


def gradient_shap(subject: Subject, plan: Plan) -> Maps:
    """Expected gradients from the baseline to noisy copies of the input."""
    rng = random_stream(plan.seed, "gradient_shap")
    start = subject.network.tensor(subject.baseline)
    alphas = stratified_draws(1, SAMPLES, 1, rng)[1]

    def batch(part: slice) -> Batch:
        ends = noisy(subject, part, NOISE, rng)
        return apart(start + per_row(alphas[part], start) * (ends - start), (ends - start) / SAMPLES)

    parameters = {"samples": SAMPLES, "noise": NOISE, "seed": plan.seed, **subject.describe_baseline()}
    return Maps(chunked(subject, SAMPLES, batch), parameters, subject.at(subject.baseline))


SPEC = MethodSpec(
    "gradient_shap", gradient_shap, passes=lambda work: SAMPLES * (1 + work.outputs), needs=(Capability.GRADIENTS,)
)
