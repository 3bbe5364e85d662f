"""The written-out gradient, against PyTorch's own."""

import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tests.support import assert_same_map
from tests.workflows.importing.networks import SIZE, Logits, build, export
from whyserve.model.engines.backward import NoRuleError, with_gradient
from whyserve.model.session import Graph


def check(network, shape):
    x = torch.rand(1, *shape, generator=torch.Generator().manual_seed(0)).requires_grad_()
    seed = torch.linspace(-1, 2, network(x).shape[1])[None]
    exported = export(network, io.BytesIO(), x.shape, do_constant_folding=False).getvalue()
    (found,) = Graph(with_gradient(exported, shape)).run_with_spare(x.detach().numpy(), seed.numpy())
    assert_same_map(found, torch.autograd.grad((network(x) * seed).sum(), x)[0].numpy())


@pytest.mark.parametrize("family", ["resnet", "densenet", "vit"])
def test_a_family_of_networks(family):
    check(Logits(build(family)).eval(), (3, SIZE, SIZE))


@given(st.integers(1, 5), st.integers(1, 5), st.integers(1, 3), st.integers(0, 4), st.integers(9, 13), st.booleans())
def test_any_kernel_stride_padding_and_size(rows, columns, stride, padding, side, grouped):
    torch.manual_seed(0)
    groups, pads = 2 if grouped and stride == 1 else 1, (padding % rows, padding % columns)
    layers = [nn.Conv2d(4, 6, (rows, columns), stride, pads, groups=groups), nn.BatchNorm2d(6), nn.ReLU(), nn.Flatten()]
    layers[1].running_var.uniform_(0.5, 2)
    layers[1].weight.data.normal_()
    check(nn.Sequential(*layers).eval(), (4, side, side + 1))


class Gated(nn.Module):
    """Squeeze and excitation, whose product broadcasts."""

    def __init__(self):
        super().__init__()
        self.gate, self.norm = nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)
        self.norm.weight.data = torch.tensor([2.0, -1, 0.5])

    def forward(self, x):
        return self.norm(x * self.gate(nn.functional.adaptive_avg_pool2d(x, 1)).sigmoid()).flatten(1)


def test_a_broadcast_product():
    check(Gated().eval(), (3, 5, 5))


@pytest.mark.parametrize("layer", [nn.Tanh(), nn.Conv2d(3, 3, 3, dilation=2), nn.AvgPool2d(3, 1), nn.AvgPool2d(2, 1)])
def test_what_has_no_rule_is_refused(layer):
    with pytest.raises(NoRuleError):
        check(nn.Sequential(layer, nn.Flatten()), (3, 8, 8))


def test_io_binding_gives_a_plain_runs_outputs(tiny):
    graph, rng = Graph(tiny._bundle.read("encoder.onnx")), np.random.default_rng(0)
    for count in (2, 3, 2):
        images = rng.random((count, 3, 33, 33), np.float32)
        np.testing.assert_array_equal(graph.run_buffered(images), graph.run_all(images))
