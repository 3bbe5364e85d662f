"""Grad-CAM (Selvaraju et al. 2017)."""

from whyserve.core.plan import Plan
from whyserve.explain.backends import Capability
from whyserve.explain.explicand import Explicand, Maps
from whyserve.explain.methods.spec import MethodSpec


def grad_cam(explicand: Explicand, plan: Plan) -> Maps:
    """ReLU(Σ α · A) over the channels of the feature map A, where α is a channel's mean gradient."""
    import torch

    from whyserve.model.nets.features import as_grid

    network, maps = explicand.network, []
    if network.tap is None:
        raise TypeError("This subject has no feature map.")
    layer = network.tap.layer
    with torch.enable_grad():
        z, features = network.tap.run(network.tensor(explicand.x)[None].requires_grad_())
        outputs = network.readout.from_latents(z)[0]
        for part in explicand.chunks(explicand.outputs, 1):
            (gradient,) = torch.autograd.grad(outputs[part].sum(), features, retain_graph=True)
            weights = as_grid(gradient, layer)[0].mean((1, 2), keepdim=True)
            maps.append((weights * as_grid(features.detach(), layer)[0]).sum(0).relu())
    resized = torch.nn.functional.interpolate(torch.stack(maps)[:, None], explicand.x.shape[1:], mode="bilinear")
    return Maps(explicand.to_maps(resized), {"layer": layer.name, "grid": [layer.height, layer.width]})


SPEC = MethodSpec(
    "grad_cam",
    grad_cam,
    passes=lambda work: 1 + work.outputs,
    needs=(Capability.GRADIENTS, Capability.FEATURE_MAP),
    pixels_only=True,
)
