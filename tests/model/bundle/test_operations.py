import io

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from whyserve.model.bundle.operations import multiply_adds


class Mixing(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.mix = nn.Conv2d(3, 8, 4, 4), nn.Linear(8, 8)

    def forward(self, x):
        tokens = self.patches(x).flatten(2).transpose(1, 2)
        return (tokens @ tokens.transpose(1, 2) @ self.mix(tokens)).mean(1)


class Summing(nn.Module):
    def forward(self, x):
        return torch.einsum("nchw,ndhw->ncd", x, x)


def exported(module, shape, dynamic=True):
    axes = {"x": {0: "batch"}} if dynamic else None
    torch.onnx.export(
        module, torch.zeros(2, *shape), file := io.BytesIO(), input_names=["x"], dynamic_axes=axes, dynamo=False
    )
    return file.getvalue()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("dynamic", [True, False])
@pytest.mark.parametrize(
    ("module", "shape"),
    [
        (nn.Sequential(nn.Conv2d(4, 8, 3, 2, groups=2), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 7 * 7, 5)), (4, 16, 16)),
        (nn.Sequential(nn.Conv3d(1, 4, 3), nn.ConvTranspose3d(4, 2, 2, 2)), (1, 6, 8, 8)),
        (Mixing(), (3, 16, 16)),
    ],
)
def test_the_count_is_pytorchs_for_one_image(module, shape, dynamic):
    with FlopCounterMode(display=False) as counter:
        module(torch.zeros(1, *shape))
    assert 2 * multiply_adds(exported(module, shape, dynamic)) == counter.get_total_flops()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_graph_with_a_product_that_cannot_be_counted_has_no_count():
    assert multiply_adds(exported(Summing(), (3, 8, 8))) is None
