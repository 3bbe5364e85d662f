import copy

import pytest
import torch
from captum.attr import DeepLift
from torch import nn

from whyserve.explain.hooks import use_deeplift_rule


def deeplift(network, x, baseline):
    use_deeplift_rule(ours := copy.deepcopy(network))
    return DeepLift(ours).attribute(x.clone().requires_grad_(), baseline, 0).detach()


def around(pooling, has_relu):
    torch.manual_seed(0)
    bend = nn.ReLU() if has_relu else nn.Identity()
    layers = (nn.Conv2d(1, 4, 3), bend, pooling, nn.Flatten(), nn.LazyLinear(5), nn.ReLU(), nn.Linear(5, 1))
    network, (x, baseline) = nn.Sequential(*layers).double(), torch.rand(2, 2, 1, 14, 14).double()
    return network, x, baseline, (network(x) - network(baseline))[:, 0].detach()


def test_a_peak_that_two_windows_share_gets_both_of_their_contributions():
    network = nn.Sequential(nn.MaxPool2d((1, 2), 1), nn.Flatten(), nn.Linear(2, 1, bias=False))
    network[2].weight.data[:] = torch.tensor([2.0, 3.0])
    x = torch.tensor([[[[0.1, 1.0, 0.2]]]])
    assert deeplift(network, x, 0 * x).flatten().tolist() == [0, 5, 0]


@pytest.mark.parametrize("window", [(3, 2, 1), (3, 1, 1), (2, 1), (3, 2, 0, 2), (3, 2, 0, 1, False, True)])
@pytest.mark.parametrize("has_relu", [False, True])
def test_the_map_adds_up_however_the_windows_overlap(window, has_relu):
    network, x, baseline, change = around(nn.MaxPool2d(*window), has_relu)
    torch.testing.assert_close(deeplift(network, x, baseline).sum((1, 2, 3)), change)


@pytest.mark.parametrize("has_relu", [False, True])
def test_the_map_is_captums_where_that_adds_up(has_relu):
    network, x, baseline, _ = around(nn.MaxPool2d(2), has_relu)
    x, flat = x[:1], torch.full_like(baseline[:1], 0.5)
    torch.testing.assert_close(deeplift(network, x, flat), DeepLift(network).attribute(x.requires_grad_(), flat, 0))
