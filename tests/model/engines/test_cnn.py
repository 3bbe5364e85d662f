"""The fast paths of a CNN encoder against their plain definitions, in float64, on each device."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn

from tests.explain import toys
from tests.support import assert_same_map
from whyserve.explain.explicand import Explicand
from whyserve.explain.methods.expected_gradients import expected_gradients
from whyserve.explain.methods.occlusion import occlusion
from whyserve.images.preprocessing import Preprocessing
from whyserve.model.bundle.architecture import Architecture
from whyserve.model.engines.cnn import chain_of
from whyserve.model.nets.built_in import BuiltInNetwork
from whyserve.model.network import Outputs
from whyserve.workflows.training.fit import seeded

pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


@pytest.fixture(autouse=True)
def two_workers(monkeypatch):
    """Whatever the machine's number of threads."""
    monkeypatch.setattr("whyserve.model.network.cpu_workers", lambda: 2)


@st.composite
def shapes(draw):
    widths = draw(st.lists(st.integers(5, 8), min_size=1, max_size=3))
    architecture = Architecture(
        widths=widths,
        refined_stages=draw(st.integers(0, len(widths))),
        batch_norm=draw(st.booleans()),
        pooling=draw(st.sampled_from(["flatten", "average"])),
        hidden=[16],
        latents=3,
        head=[16],
        decoder_hidden=[],
        decoder_widths=[1],
    )
    spec = Preprocessing.for_pictures(draw(st.integers(8, 29)), channels=draw(st.sampled_from([1, 3])))
    return architecture, spec, draw(st.sampled_from([[0, 1, 2], [2, 0, 1], [1], []])), draw(st.booleans())


def assert_same(found, expected):
    assume(np.abs(expected).max() > 1e-6)  # A random network may ignore its input.
    assert_same_map(found, expected, 1e-8)


def explicands(device, architecture, spec, latents, probability):
    """One random network and image: without the fast paths, and with them."""
    with seeded(0):
        network = BuiltInNetwork(architecture, spec, 2).double().eval().requires_grad_(False)
        for norm in (each for each in network.modules() if isinstance(each, nn.BatchNorm2d)):
            for values, low in ((norm.weight, -1), (norm.bias, 0), (norm.running_mean, -1), (norm.running_var, 0.5)):
                values.uniform_(low, 1)
        network.encoder.normalise.set([0.3, 0.4, 0.5][: spec.channels], [0.2, 0.3, 0.1][: spec.channels])
        x, *references = torch.rand(4, *spec.shape).double()
    network.place(torch.device(device))
    whole = toys.network_of(network.encoder, network.head, torch.stack(references).to(device), 7)
    plain = Explicand(x.numpy(), x.numpy() * 0, whole, Outputs([1], latents, probability), lambda *_: None)
    return plain, replace(plain, network=replace(whole, chain=chain_of(network.encoder)))


@given(shapes(), st.integers(1, 3), st.integers(1, 5), st.sampled_from([1, 20_000, 10**9]))
def test_the_transposed_pass_gives_autograds_gradients(device, shape, groups, members, room):
    plain, fast = explicands(device, *shape)
    rng = np.random.default_rng(0)
    points, shares = (
        plain.network.tensor(rng.random(size)) for size in ((groups, members, *plain.x.shape), (groups, members))
    )
    with mock.patch("whyserve.model.engines.cnn._CPU_BYTES", room):
        found, expected = (
            each.network.gradients(points, shares, each.outputs, lambda: None).cpu().numpy() for each in (fast, plain)
        )
    assert_same(found, expected)


@given(shapes(), st.integers(1, 30))
def test_expected_gradients_do_not_depend_on_how_the_draws_are_grouped(device, shape, samples):
    plain, fast = explicands(device, *shape)
    one_by_one = replace(plain, network=replace(plain.network, chunk=1))
    found, expected = (expected_gradients(each, toys.plan(samples=samples)).values for each in (fast, one_by_one))
    assert_same(found, expected)


@given(shapes(), st.data())
def test_occlusion_by_patches_gives_that_by_whole_passes(device, shape, data):
    window = data.draw(st.integers(1, shape[1].size[0]))
    stride, baseline = data.draw(st.integers(1, window)), data.draw(st.sampled_from([0, 0.5]))
    plan = toys.plan(occlusion_window=window, occlusion_stride=stride, occlusion_baseline=baseline)
    expected, found = (occlusion(each, plan).values for each in explicands(device, *shape))
    assert_same(found, expected)


def test_a_resnet_has_no_chain(device):
    architecture = Architecture(encoder="resnet18", latents=0, hidden=[])
    assert (
        chain_of(BuiltInNetwork(architecture, Preprocessing.for_pictures(32, channels=1), 2).encoder.to(device)) is None
    )
