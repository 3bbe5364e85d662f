"""Saliency (Simonyan et al. 2014)."""

from whyserve.explain.backends import Capability
from whyserve.explain.gradients import apart, summed
from whyserve.explain.methods.spec import MethodSpec
from whyserve.explain.subject import Maps, Subject
from whyserve.schema.plan import Plan


def saliency(subject: Subject, plan: Plan) -> Maps:
    """|∇f(x)|"""
    x = subject.network.tensor(subject.x)[None]
    return Maps(summed(subject, 1, [apart(x, 1.0)], absolute=True), {"absolute": True})


SPEC = MethodSpec("saliency", saliency, passes=lambda work: 1 + work.outputs, needs=(Capability.GRADIENTS,))
