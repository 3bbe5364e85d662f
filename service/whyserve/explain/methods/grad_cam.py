"""Grad-CAM (Selvaraju et al. 2017)."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from whyserve.core.plan import Plan
from whyserve.explain.explicand import Explicand, Maps
from whyserve.explain.methods.spec import MethodSpec, Setting
from whyserve.model.bundle.manifest import DEPTHS, Capability

if TYPE_CHECKING:
    from torch import Tensor

_LINEAR = {2: "bilinear", 3: "trilinear"}


def grad_cam(explicand: Explicand, plan: Plan, depth: int = 1) -> Maps:
    """ReLU(Σ α · A) over the channels of the feature map A, where α is a channel's mean gradient."""
    return activation_maps(explicand, depth, lambda gradient: gradient.mean([*range(1, gradient.ndim)], keepdim=True))


def activation_maps(explicand: Explicand, depth: int, weights: Callable[[Tensor], Tensor]) -> Maps:
    """ReLU(Σ weights(∇A) · A), resized. Depth 1 is the feature layer; past the last depth, that one serves."""
    import torch

    network, count, maps = explicand.network, explicand.outputs.size, []
    assert network.cut
    at = min(depth, len(network.cut.layers)) - 1
    explicand.report(0, count)
    for features, gradient in network.feature_gradients(explicand.x, explicand.outputs, at):
        maps.append((features * weights(gradient)).sum(0).relu())
        explicand.report(len(maps), count)
    size, layer = explicand.x.shape[1:], network.cut.layers[at]
    resized = torch.nn.functional.interpolate(torch.stack(maps)[:, None], size, mode=_LINEAR[len(size)])
    return Maps(explicand.to_maps(resized), {"layer": layer.name, "grid": list(layer.grid)})


def activation_spec(name: str, attribute: Callable[..., Maps], title: str) -> MethodSpec:
    return MethodSpec(
        name,
        attribute,
        passes=lambda work: 1 + work.outputs,
        needs=(Capability.GRADIENTS, Capability.FEATURE_MAP),
        setting=Setting("as the depth", range(1, DEPTHS + 1)),
        pixels_only=True,
        one_gradient=True,
        title=title,
    )


SPEC = activation_spec("grad_cam", grad_cam, "Regions")
