import itertools

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import logsumexp
from scipy.stats import spearmanr

from tests.support import EXAMPLES, find
from whyserve.explain.fusion import rbm


def test_the_flow_follows_the_gradient_of_the_enumerated_likelihood():
    rng = np.random.default_rng(0)
    visible, state = rng.random((50, 4)), rng.normal(size=9)

    def log_likelihood(state):
        def unnormalised(v):
            return v @ state[4:8] + np.logaddexp(0, v @ state[:4] + state[8])

        return unnormalised(visible).mean() - logsumexp(
            unnormalised(np.array(list(itertools.product([0, 1], repeat=4))))
        )

    gradient = rbm.likelihood_gradient(visible, state[:4], state[4:8], state[8])
    np.testing.assert_allclose(gradient, approx_fprime(state, log_likelihood, 1e-7), atol=1e-5)


def test_the_flow_ranks_real_source_maps_as_scikit_learn_does(digits):
    def fused(path, solver):
        result = digits.explain(path, preset="full", methods="none", include="none", rbm_solver=solver)
        return find(result, "image_to_prediction", "rbm").values.ravel()

    assert np.median([spearmanr(fused(path, "flow"), fused(path, "sklearn"))[0] for path in EXAMPLES]) >= 0.99


@pytest.mark.parametrize("background", [0, 0.9], ids=["distinct values", "mostly ties"])
def test_flip_detection_tells_a_map_from_its_inverse(background):
    rng = np.random.default_rng(0)
    guide = (rng.random(1000) - background).clip(0)
    similar = guide * rng.uniform(0.8, 1.2, 1000)
    assert not rbm.is_inverted(similar, guide)
    assert rbm.is_inverted(1 - similar, guide)


def test_flipping_swaps_the_hidden_states():
    machine, visible = rbm.Rbm(np.array([1.0, -2]), 0.3), np.random.default_rng(0).random((9, 2))
    np.testing.assert_allclose(machine.flipped().hidden(visible), 1 - machine.hidden(visible))
