"""Saliency (Simonyan et al. 2014)."""

from whyserve.core.plan import Plan
from whyserve.explain.explicand import Explicand, Maps, summed, ungrouped
from whyserve.explain.methods.spec import MethodSpec
from whyserve.model.bundle.manifest import Capability


def saliency(explicand: Explicand, plan: Plan) -> Maps:
    """|∇f(x)|"""
    x = explicand.network.tensor(explicand.x)[None]
    return Maps(summed(explicand, 1, [ungrouped(x, 1.0)], absolute=True), {"absolute": True})


SPEC = MethodSpec("saliency", saliency, passes=lambda work: 1 + work.outputs, needs=(Capability.GRADIENTS,))
