"""Each patch's own part of an output, for a model that pools its patches by attention (Ilse et al. 2018)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from whyserve.core.plan import Plan
from whyserve.core.types import Floats
from whyserve.explain.explicand import Explicand, Maps, per_row
from whyserve.explain.methods.integrated_gradients import STEPS
from whyserve.explain.methods.spec import MethodSpec
from whyserve.explain.spreading import spread
from whyserve.model.bundle.manifest import Capability

if TYPE_CHECKING:
    from torch import Tensor

    from whyserve.model.network import Network, Outputs


def attention(explicand: Explicand, plan: Plan) -> Maps:
    """aₚ · sₚ: a patch's weight times its own score. The encoder's output z is the sum of these.

    The head is linear, and z = 0 stands for the average training image. So a latent's part of a logit is exact too.
    """
    network, outputs = explicand.network, explicand.outputs
    explicand.report(0, 1)
    if explicand.is_image:
        assert network.cut
        assert network.cut.shares
        head, cells = network.head_alone(), network.cut.shares(network.feature_map(explicand.x))[0]
        parts = np.tensordot(_mean_slopes(head, cells.flatten(1).sum(1), outputs), cells.cpu().numpy(), 1)
        values, width = np.stack([spread(each, explicand.x.shape[1:]) for each in parts]), len(cells)
    else:
        head, width = network, len(explicand.x)
        values = _mean_slopes(head, head.tensor(explicand.x), outputs) * explicand.x
    explicand.report(1, 1)
    return Maps(values, base_values=head.forward(np.zeros((1, width), np.float32), outputs)[0])


def _mean_slopes(head: Network, z: Tensor, outputs: Outputs) -> Floats:
    """[K, L], on the way from 0 to z. They are constant for logits; for probabilities this is integrated gradients."""
    nodes, weights = np.polynomial.legendre.leggauss(STEPS)
    points = per_row((1 + nodes) / 2, z) * z
    return head.gradients(points[None], head.tensor(weights[None] / 2), outputs, lambda: None)[:, 0].cpu().numpy()


SPEC = MethodSpec(
    "attention",
    attention,
    passes=lambda work: 1,
    needs=(Capability.GRADIENTS, Capability.ATTENTION),
    title="Where it looked",
)
