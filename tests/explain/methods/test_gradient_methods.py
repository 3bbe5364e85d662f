import numpy as np
import pytest
import torch
from captum.attr import GradientShap, NoiseTunnel, Saliency
from hypothesis import given
from hypothesis import strategies as st

from tests.explain import toys
from tests.support import assert_same_map
from whyserve.explain.explicand import stratified_draws
from whyserve.explain.methods import METHODS, gradient_shap, smoothgrad
from whyserve.explain.methods.expected_gradients import expected_gradients

SHAPE = (3, 5, 5)


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def captum_maps(toy, attribute):
    """[K, H, W] from one Captum call per output."""
    np.random.seed(0)
    torch.manual_seed(0)
    x = torch.tensor(toy.x)[None].requires_grad_()
    return np.stack([attribute(x, output)[0].sum(0).detach().numpy() for output in range(4)])


@given(st.integers(1, 6), st.integers(1, 4), st.integers(1, 9), st.integers(0, 99))
def test_expected_gradients_of_a_linear_model_is_weight_times_distance_from_the_mean(references, turns, chunk, seed):
    toy = toys.explicand(SHAPE, linear=True, references=references, chunk=chunk)
    maps = expected_gradients(toy, toys.plan(samples=references * turns, seed=seed))
    centre = toy.network.references.mean(0).numpy()
    assert_same_map(maps.values, (toys.linear_weights(toy) * (toy.x - centre)).sum(1), 1e-9)
    np.testing.assert_allclose(maps.base_values, toy.at(centre))


def test_expected_gradients_converges_to_captums_gradient_shap():
    toy = toys.explicand(SHAPE, chunk=500)
    shap = GradientShap(toys.module_of(toy))
    expected = captum_maps(toy, lambda x, k: shap.attribute(x, toy.network.references, 40_000, target=k))
    few, many = (expected_gradients(toy, toys.plan(samples=count)).values for count in (5, 5000))
    assert relative_error(many, expected) < 0.02 < relative_error(few, expected)


def test_gradient_shap_converges_to_captums(monkeypatch):
    monkeypatch.setattr(gradient_shap, "SAMPLES", 10_000)
    toy = toys.explicand(SHAPE, chunk=500)
    shap, start = GradientShap(toys.module_of(toy)), torch.tensor(toy.baseline)[None]
    expected = captum_maps(toy, lambda x, k: shap.attribute(x, start, 10_000, gradient_shap.NOISE, k))
    assert relative_error(gradient_shap.gradient_shap(toy, toys.plan()).values, expected) < 0.02


def test_smoothgrad_converges_to_captums(monkeypatch):
    monkeypatch.setattr(smoothgrad, "SAMPLES", 10_000)
    toy = toys.explicand(SHAPE, chunk=500)
    tunnel, noise = NoiseTunnel(Saliency(toys.module_of(toy))), smoothgrad.NOISE
    expected = captum_maps(toy, lambda x, k: tunnel.attribute(x, nt_samples=10_000, stdevs=noise, target=k))
    assert relative_error(smoothgrad.smoothgrad(toy, toys.plan()).values, expected) < 0.01


@pytest.mark.parametrize("latents", [(0, 1, 2), (2, 0, 1), (1,), ()])
@pytest.mark.parametrize("probability", [False, True])
def test_shared_passes_give_each_outputs_own_gradient(latents, probability):
    toy = toys.explicand(SHAPE, latents=latents, probability=probability)
    readout, points = toys.module_of(toy), toy.network.references
    plain = torch.stack([torch.autograd.functional.jacobian(readout, point[None])[0, :, 0] for point in points], 1)
    shares = torch.linspace(-1, 2, len(points)).double()
    assert_same_map(readout.gradients(points[:, None], shares[:, None] ** 0).numpy(), plain.numpy(), 1e-9)
    summed = torch.einsum("n,kn...->k...", shares, plain)
    assert_same_map(readout.gradients(points[None], shares[None])[:, 0].numpy(), summed.numpy(), 1e-9)


@pytest.mark.parametrize("name", ["expected_gradients", "integrated_gradients", "gradient_shap", "smoothgrad"])
def test_each_sample_has_one_forward_pass_in_chunks_that_change_nothing(name):
    small, large, sizes = toys.explicand(SHAPE, chunk=3), toys.explicand(SHAPE, chunk=500), []
    small.network.encoder.register_forward_hook(lambda _, inputs, __: sizes.append(len(inputs[0])))
    maps, whole = (METHODS[name].attribute(toy, toys.plan()) for toy in (small, large))
    assert_same_map(maps.values, whole.values, 1e-9)
    assert 1 < max(sizes) <= 3
    assert sum(sizes) - maps.parameters.get("samples", maps.parameters.get("steps")) in (0, 1)  # 1: the baseline


@given(st.integers(1, 20), st.integers(1, 60), st.integers(1, 4), st.integers(0, 99))
def test_references_take_turns_and_each_slice_of_alpha_is_drawn_once(references, samples, steps, seed):
    picks, alphas = stratified_draws(references, samples, steps, np.random.default_rng(seed))
    assert np.ptp(np.bincount(picks, minlength=references)) <= steps
    assert sorted((alphas * samples * steps).astype(int)) == list(range(samples * steps))
