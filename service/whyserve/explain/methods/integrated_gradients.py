"""Integrated gradients (Sundararajan et al. 2017; Klein et al., Eq. 3)."""

import numpy as np

from whyserve.core.plan import Plan
from whyserve.explain.explicand import Explicand, GradientBatch, Maps, chunked, per_row
from whyserve.explain.methods.spec import MethodSpec
from whyserve.model.bundle.manifest import Capability

STEPS = 50


def integrated_gradients(explicand: Explicand, plan: Plan) -> Maps:
    """(x - x₀) · ∫ ∇f(x₀ + α(x - x₀)) dα by Gauss-Legendre quadrature."""
    x, start = explicand.network.tensor(explicand.x), explicand.network.tensor(explicand.baseline)
    nodes, weights = np.polynomial.legendre.leggauss(STEPS)

    def batch(part: slice) -> GradientBatch:
        points = start + per_row((1 + nodes[part]) / 2, x) * (x - start)
        return GradientBatch(points[None], explicand.network.tensor(weights[None, part] / 2), x - start)

    parameters = {"steps": STEPS, "quadrature": "gausslegendre", **explicand.describe_baseline()}
    return Maps(chunked(explicand, STEPS, batch).values, parameters, explicand.at(explicand.baseline))


SPEC = MethodSpec(
    "integrated_gradients",
    integrated_gradients,
    passes=lambda work: STEPS * (1 + work.outputs),
    needs=(Capability.GRADIENTS,),
    title="Built up from blank",
)
