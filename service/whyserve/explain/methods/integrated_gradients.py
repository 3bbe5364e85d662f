"""Integrated gradients (Sundararajan et al. 2017; Klein et al., Eq. 3)."""

from dataclasses import replace

import numpy as np

from whyserve.explain.backends import Capability
from whyserve.explain.gradients import Batch, chunked, per_row
from whyserve.explain.methods.spec import MethodSpec
from whyserve.explain.subject import Maps, Subject
from whyserve.schema.plan import Plan

STEPS = 50


def integrated_gradients(subject: Subject, plan: Plan) -> Maps:
    """(x - x₀) · ∫ ∇f(x₀ + α(x - x₀)) dα by Gauss-Legendre quadrature."""
    if SPEC.name in plan.methods:  # It draws no samples, so a caller can hold it against another library's.
        subject = replace(subject, differentiable=replace(subject.network, graph=None))
    x, start = subject.network.tensor(subject.x), subject.network.tensor(subject.baseline)
    nodes, weights = np.polynomial.legendre.leggauss(STEPS)

    def batch(part: slice) -> Batch:
        points = start + per_row((1 + nodes[part]) / 2, x) * (x - start)
        return Batch(points[None], subject.network.tensor(weights[None, part] / 2), x - start)

    parameters = {"steps": STEPS, "quadrature": "gausslegendre", **subject.describe_baseline()}
    return Maps(chunked(subject, STEPS, batch), parameters, subject.at(subject.baseline))


SPEC = MethodSpec(
    "integrated_gradients",
    integrated_gradients,
    passes=lambda work: STEPS * (1 + work.outputs),
    needs=(Capability.GRADIENTS,),
)
