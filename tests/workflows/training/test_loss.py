import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from whyserve.workflows.training import loss


def posteriors(count, latents=3, seed=0):
    rng = np.random.default_rng(seed)
    mean = rng.normal(size=(count, 1)) + 0.4 * rng.normal(size=(count, latents))  # correlated latents
    log_variance = rng.uniform(-1, 0, (count, latents))
    return mean + np.exp(log_variance / 2) * rng.normal(size=mean.shape), mean, log_variance


def over_whole_data_set(z, mean, log_variance):
    """The three terms from their definitions, with q(z) the exact mixture of all posteriors."""
    rows = []
    for index, sample in enumerate(z):
        densities = norm.pdf(sample, mean, np.exp(log_variance / 2))
        own, joint = densities[index].prod(), densities.prod(1).mean()
        marginals, prior = densities.mean(0).prod(), norm.pdf(sample).prod()
        rows.append(np.log([own / joint, joint / marginals, marginals / prior]))
    return np.mean(rows, 0)


def estimate(arrays, dataset):
    return np.array(loss.kl_terms(*map(torch.from_numpy, arrays), dataset))


@given(st.integers(2, 40), st.integers(1, 6), st.integers(0, 100))
def test_a_batch_of_the_whole_data_set_gives_the_exact_terms(count, latents, seed):
    arrays = posteriors(count, latents, seed)
    np.testing.assert_allclose(estimate(arrays, count), over_whole_data_set(*arrays), atol=1e-9)


def test_minibatches_average_to_the_whole_data_sets_terms():
    arrays, rng = posteriors(256), np.random.default_rng(1)
    batches = [rng.choice(256, 64, replace=False) for _ in range(200)]
    mean = np.mean([estimate([array[rows] for array in arrays], 256) for rows in batches], 0)
    exact = over_whole_data_set(*arrays)
    assert exact[1] > 0.4
    np.testing.assert_allclose(mean, exact, atol=0.06)


def test_the_terms_add_up_to_the_closed_form_kl():
    z, mean, log_variance = posteriors(1500)
    kl = (np.exp(log_variance) + mean**2 - 1 - log_variance).sum(1).mean() / 2
    assert estimate((z, mean, log_variance), 1500).sum() == pytest.approx(kl, abs=0.15)


@given(st.integers(2, 64), st.integers(64, 10**6))
def test_an_images_own_weight_is_on_the_diagonal_and_rows_sum_to_one(batch, dataset):
    weights = loss.stratified_weights(batch, dataset)
    np.testing.assert_allclose(weights.diagonal(), 1 / dataset)
    np.testing.assert_allclose(weights.sum(1), 1)


def test_reconstruction_is_the_bernoulli_likelihood_per_image():
    images, predicted = np.random.default_rng(0).uniform(0.01, 0.99, (2, 5, 3, 4, 4))
    expected = -(images * np.log(predicted) + (1 - images) * np.log(1 - predicted)).sum() / 5
    assert loss.reconstruction(torch.tensor(predicted).logit(), torch.tensor(images)).item() == pytest.approx(expected)


def test_each_term_has_its_own_weight():
    assert loss.penalty(loss.KlTerms(*torch.tensor([1.0, 10, 100])), alpha=2, beta=3, gamma=4) == 432


def test_gamma_rises_to_its_value():
    assert [loss.warmed_up(2.0, step, 200) for step in (0, 50, 200, 999)] == [0, 0.5, 2, 2]
    assert loss.warmed_up(2.0, 0, 0) == 2
