"""LayerCAM (Jiang et al. 2021)."""

from whyserve.core.plan import Plan
from whyserve.explain.explicand import Explicand, Maps
from whyserve.explain.methods.grad_cam import activation_maps, activation_spec


def layer_cam(explicand: Explicand, plan: Plan, depth: int = 1) -> Maps:
    """ReLU(Σ ReLU(∇A) · A) over the channels of the feature map A.

    Each position has weights of its own, so it also suits early layers, and networks that do not pool their last.
    """
    return activation_maps(explicand, depth, lambda gradient: gradient.relu())


SPEC = activation_spec("layer_cam", layer_cam, "Active regions")
