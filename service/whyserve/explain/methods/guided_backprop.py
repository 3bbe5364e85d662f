"""Guided backpropagation (Springenberg et al. 2015)."""

from whyserve.core.plan import Plan
from whyserve.explain.explicand import Explicand, Maps
from whyserve.explain.methods.spec import MethodSpec
from whyserve.model.bundle.manifest import Capability


def guided_backprop(explicand: Explicand, plan: Plan) -> Maps:
    """The gradient with its negative part dropped at each ReLU."""
    from whyserve.explain.hooks import by_captum

    return Maps(by_captum("GuidedBackprop", explicand))


SPEC = MethodSpec(
    "guided_backprop",
    guided_backprop,
    passes=lambda work: 2 * work.outputs,
    needs=(Capability.GRADIENTS, Capability.RELU_MODULES),
    title="Edges",
)
