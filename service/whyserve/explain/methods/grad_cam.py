"""Grad-CAM (Selvaraju et al. 2017)."""

from whyserve.core.plan import Plan
from whyserve.explain.explicand import Explicand, Maps
from whyserve.explain.methods.spec import MethodSpec
from whyserve.model.bundle.manifest import Capability

_LINEAR = {2: "bilinear", 3: "trilinear"}


def grad_cam(explicand: Explicand, plan: Plan) -> Maps:
    """ReLU(Σ α · A) over the channels of the feature map A, where α is a channel's mean gradient."""
    import torch

    network, count, maps = explicand.network, explicand.outputs.size, []
    assert network.cut
    explicand.report(0, count)
    for features, gradient in network.feature_gradients(explicand.x, explicand.outputs):
        maps.append((features.movedim(0, -1) * gradient.flatten(1).mean(1)).sum(-1).relu())
        explicand.report(len(maps), count)
    size, layer = explicand.x.shape[1:], network.cut.layer
    resized = torch.nn.functional.interpolate(torch.stack(maps)[:, None], size, mode=_LINEAR[len(size)])
    return Maps(explicand.to_maps(resized), {"layer": layer.name, "grid": list(layer.grid)})


SPEC = MethodSpec(
    "grad_cam",
    grad_cam,
    passes=lambda work: 1 + work.outputs,
    needs=(Capability.GRADIENTS, Capability.FEATURE_MAP),
    pixels_only=True,
)
