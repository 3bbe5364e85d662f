"""DeepLIFT's rule for max pooling, for windows that may overlap.

Captum's rule unpools by assignment. Where two windows have their maximum at one place, it keeps only one of their
contributions, so a ResNet's map falls short of its logit. This rule is the same, but adds them.
"""

from typing import Any

import torch
from torch import Tensor, nn

_NO_CHANGE = 1e-10  # Captum's bound, below which an input counts as equal to its baseline


def use_deeplift_rule(network: nn.Module) -> None:
    """Replace each max pooling, in place. The network must then get its images and baselines as one batch."""
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.MaxPool2d):
                setattr(parent, name, _Pooling(child))


class _Pooling(nn.Module):
    def __init__(self, pooling: nn.MaxPool2d) -> None:
        super().__init__()
        self.window = pooling.kernel_size, pooling.stride, pooling.padding, pooling.dilation, pooling.ceil_mode

    def forward(self, inputs: Tensor) -> Tensor:
        return _CrossMax.apply(inputs, self.window)


class _CrossMax(torch.autograd.Function):
    """A window's rise is put down to the image's maximum in it, and its fall to the baseline's."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, window: tuple[Any, ...]) -> Tensor:
        outputs, places = nn.functional.max_pool2d_with_indices(inputs, *window)
        context.save_for_backward(inputs, outputs, places)
        return outputs

    @staticmethod
    def backward(context: Any, multipliers: Tensor) -> tuple[Tensor, None]:
        inputs, outputs, places = context.saved_tensors

        def unpooled(values: Tensor) -> Tensor:
            blank = values.new_zeros(inputs.shape).flatten(2)
            return blank.scatter_add_(2, places.flatten(2), values.flatten(2)).view(inputs.shape)

        change, moved = torch.sub(*outputs.chunk(2)), torch.sub(*inputs.chunk(2)).repeat(2, 1, 1, 1)
        contributions = torch.add(
            *unpooled(multipliers * torch.cat([change.clamp(min=0), change.clamp(max=0)])).chunk(2)
        )
        return torch.where(
            moved.abs() < _NO_CHANGE, unpooled(multipliers), contributions.repeat(2, 1, 1, 1) / moved
        ), None
