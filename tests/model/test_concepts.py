import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tests.support import assert_same_map
from whyserve.explain.spreading import spread
from whyserve.model.concepts import Dictionary, LinearReadout, contributions
from whyserve.render.figures.patches import peak_of
from whyserve.workflows.concepts.fitting import fit_dictionary


def random_dictionary():
    torch.manual_seed(0)
    return Dictionary(torch.randn(3, 5), torch.randn(3), torch.randn(3, 5), torch.randn(5))


def test_a_pooled_linear_head_gives_the_closed_form():
    dictionary, head = random_dictionary(), LinearReadout(torch.randn(2, 5), torch.randn(2))
    codes = dictionary.encode(torch.randn(1, 5, 4, 6))[0]
    expected = codes * (dictionary.atoms @ head.weights[1])[:, None, None] / 24
    assert_same_map(contributions(dictionary, head, codes, 1).numpy(), expected.numpy(), 1e-5)


def test_any_other_head_gives_captums_integrated_gradients():
    dictionary = random_dictionary()
    head = nn.Sequential(nn.Flatten(), nn.Linear(120, 9), nn.Tanh(), nn.Linear(9, 2)).requires_grad_(False)
    codes = dictionary.encode(torch.randn(1, 5, 4, 6))
    expected = IntegratedGradients(lambda u: head(dictionary.decode(u))).attribute(codes, target=0, n_steps=200)
    assert_same_map(contributions(dictionary, head, codes[0], 0).numpy(), expected[0].numpy(), 2e-3)


@given(st.integers(1, 15), st.integers(1, 15), st.integers(8, 70), st.integers(0, 99))
def test_spreading_cells_over_the_image_keeps_their_sum(height, width, size, seed):
    cells = np.random.default_rng(seed).normal(size=(min(height, size), min(width, size)))
    assert spread(cells, (size, size + 3)).sum(dtype=float) == pytest.approx(cells.sum(), abs=1e-4)


def test_a_cell_spreads_around_its_own_centre_whatever_its_sign():
    cells = np.zeros((5, 5))
    cells[1, 3] = -2
    assert peak_of(spread(cells, (45, 45))) == (13, 31)


@pytest.mark.parametrize("signed", [False, True])
def test_fitting_recovers_the_atoms_that_the_features_were_made_from(signed):
    torch.manual_seed(0)
    atoms = torch.randn(4, 24) if signed else torch.rand(4, 24) ** 4
    codes = (torch.rand(80, 4, 5, 5) < 0.1) * (1 + torch.rand(80, 4, 5, 5))
    features, head = torch.einsum("nkhw,kc->nchw", codes, atoms), LinearReadout(torch.randn(3, 24), torch.zeros(3))
    found = fit_dictionary(features, head(features), head, 4, 0, lambda *_: None)
    assert torch.cosine_similarity(atoms[:, None], found.atoms[None], 2).amax(1).min() > 0.95
