"""Saliency (Simonyan et al. 2014)."""

from whyserve.core.plan import Plan
from whyserve.explain.explicand import Explicand, Maps
from whyserve.explain.methods.spec import MethodSpec
from whyserve.model.bundle.manifest import Capability


def saliency(explicand: Explicand, plan: Plan) -> Maps:
    """|∇f(x)|"""
    return Maps(explicand.of_gradients(abs), {"absolute": True})


SPEC = MethodSpec(
    "saliency",
    saliency,
    passes=lambda work: 1 + work.outputs,
    needs=(Capability.GRADIENTS,),
    one_gradient=True,
    title="Sensitive pixels",
)
