"""DeepLIFT (Shrikumar et al. 2017)."""

from whyserve.explain.backends import Capability
from whyserve.explain.methods.spec import MethodSpec
from whyserve.explain.subject import Maps, Subject
from whyserve.schema.plan import Plan


def deeplift(subject: Subject, plan: Plan) -> Maps:
    """By the rescale rule."""
    from whyserve.explain.hooks import by_captum

    values = by_captum("DeepLift", subject, baselines=subject.network.tensor(subject.baseline)[None])
    return Maps(values, subject.describe_baseline(), subject.at(subject.baseline))


SPEC = MethodSpec(
    "deeplift",
    deeplift,
    passes=lambda work: 4 * work.outputs,  # the image and the baseline, both ways
    needs=(Capability.GRADIENTS, Capability.RELU_MODULES),
)
