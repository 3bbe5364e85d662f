"""Guided backpropagation (Springenberg et al. 2015)."""

from whyserve.explain.backends import Capability
from whyserve.explain.methods.spec import MethodSpec
from whyserve.explain.subject import Maps, Subject
from whyserve.schema.plan import Plan


def guided_backprop(subject: Subject, plan: Plan) -> Maps:
    """The gradient with its negative part dropped at each ReLU."""
    from whyserve.explain.hooks import by_captum

    return Maps(by_captum("GuidedBackprop", subject))


SPEC = MethodSpec(
    "guided_backprop",
    guided_backprop,
    passes=lambda work: 2 * work.outputs,
    needs=(Capability.GRADIENTS, Capability.RELU_MODULES),
)
