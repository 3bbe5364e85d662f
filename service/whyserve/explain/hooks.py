"""Captum's methods that change how gradients pass each ReLU, and DeepLIFT's rule for max pooling."""

import warnings
from typing import Any

import captum.attr
import torch
from torch import Tensor, nn

from whyserve.core.types import Floats
from whyserve.explain.explicand import Explicand

warnings.filterwarnings("ignore", r"Setting (forward, )?backward hooks", UserWarning)


def by_captum(name: str, explicand: Explicand, **arguments: Any) -> Floats:
    """The maps of the class of this name in `captum.attr`, with one batch row per output."""
    network, outputs = explicand.network, list(range(explicand.outputs.size))
    module, x, values = network.hookable(explicand.outputs), network.tensor(explicand.x), []
    if name == "DeepLift":
        use_deeplift_rule(module)
    method = getattr(captum.attr, name)(module)
    with torch.enable_grad():
        for part in explicand.chunks(len(outputs), max(1, network.chunk // 2)):
            rows = torch.stack([x] * len(outputs[part])).requires_grad_()
            values.append(method.attribute(rows, target=outputs[part], **arguments).detach())
    return explicand.to_maps(torch.cat(values))


_NO_CHANGE = 1e-10  # Captum's bound, below which an input counts as equal to its baseline


def use_deeplift_rule(network: nn.Module) -> None:
    """Replace each max pooling, in place. The network must then get its images and baselines as one batch.

    Captum's rule loses contributions in two ways. It unpools by assignment, so of two windows that share a maximum only
    one counts. And straight after a ReLU, that layer's hook overwrites it with the plain gradient, which adds up only
    where the baseline is flat. Wherever Captum's maps do add up, this rule gives the same ones.
    """
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.MaxPool2d | nn.MaxPool3d):
                setattr(parent, name, _Pooling(child))


class _Pooling(nn.Module):
    def __init__(self, pooling: nn.MaxPool2d | nn.MaxPool3d) -> None:
        super().__init__()
        self.window = pooling.kernel_size, pooling.stride, pooling.padding, pooling.dilation, pooling.ceil_mode

    def forward(self, inputs: Tensor) -> Tensor:
        follows_relu = inputs.grad_fn is not None and inputs.grad_fn.name().startswith("Relu")
        return _CrossMax.apply(inputs, self.window, follows_relu)


class _CrossMax(torch.autograd.Function):
    """A window's rise is put down to the image's maximum in it, and its fall to the baseline's."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, window: tuple[Any, ...], follows_relu: bool) -> Tensor:
        pool = nn.functional.max_pool2d_with_indices if inputs.ndim == 4 else nn.functional.max_pool3d_with_indices
        outputs, places = pool(inputs, *window)
        if follows_relu:  # Where the baseline has its maximum at the image's place too, that place takes the fall.
            own, baselines = places.chunk(2)
            there = inputs.chunk(2)[1].flatten(2).gather(2, own.flatten(2)).view(own.shape)
            places = torch.cat([own, torch.where(there.isclose(outputs.chunk(2)[1]), own, baselines)])
        context.save_for_backward(inputs, outputs, places)
        return outputs

    @staticmethod
    def backward(context: Any, multipliers: Tensor) -> tuple[Tensor, None, None]:
        inputs, outputs, places = context.saved_tensors

        def unpooled(values: Tensor) -> Tensor:
            blank = values.new_zeros(inputs.shape).flatten(2)
            return blank.scatter_add_(2, places.flatten(2), values.flatten(2)).view(inputs.shape)

        change, moved = torch.sub(*outputs.chunk(2)), torch.sub(*inputs.chunk(2))
        rises, falls = unpooled(multipliers * torch.cat([change.clamp(min=0), change.clamp(max=0)])).chunk(2)
        slopes = torch.where(moved.abs() < _NO_CHANGE, unpooled(multipliers).chunk(2)[0], (rises + falls) / moved)
        return torch.cat([slopes, slopes]), None, None
