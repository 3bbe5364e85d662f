import numpy as np
import torch
from captum.attr import Occlusion
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from tests.explain import toys
from tests.support import assert_same_map
from whyserve.explain.methods.lime import lime, ridge
from whyserve.explain.methods.occlusion import occlusion
from whyserve.explain.superpixels import superpixels


@given(st.data(), st.integers(2, 11), st.sampled_from([1, 3]), st.sampled_from([0, 0.5]))
def test_occlusion_is_captums_for_any_size_window_and_stride(data, size, channels, baseline):
    window = data.draw(st.integers(1, size))
    stride = data.draw(st.integers(1, window))
    toy = toys.explicand((channels, size, size), latents=[2])
    maps = occlusion(toy, toys.plan(occlusion_window=window, occlusion_stride=stride, occlusion_baseline=baseline))
    for output, values in enumerate(maps.values):
        expected = Occlusion(toys.module_of(toy)).attribute(
            torch.tensor(toy.x)[None], (channels, window, window), (channels, stride, stride), baseline, output
        )
        np.testing.assert_allclose(values, expected[0, 0], atol=1e-7)


@given(st.integers(1, 30), st.integers(1, 3), st.integers(0, 99))
def test_the_ridge_regression_is_scikit_learns(features, outputs, seed):
    rng = np.random.default_rng(seed)
    x, y, weights = rng.random((40, features)) < 0.5, rng.normal(5, 1, (40, outputs)), rng.random(40)
    np.testing.assert_allclose(ridge(x, y, weights), Ridge().fit(x, y, weights).coef_.reshape(outputs, -1), atol=1e-9)


def test_lime_of_a_linear_model_gives_each_superpixels_contribution():
    toy = toys.explicand((1, 16, 16), linear=True)
    labels = superpixels(toy.x, 12)
    contributions = (toys.linear_weights(toy) * (toy.x - toy.baseline)).sum(1)
    expected = np.stack([np.bincount(labels.ravel(), each.ravel())[labels] for each in contributions])
    assert labels.max() >= 3
    assert_same_map(lime(toy, toys.plan(), 12).values, expected, 0.04)  # The ridge shrinks by about 2%.
