import numpy as np
import pytest
from scipy.spatial.distance import mahalanobis

from tests.support import EXAMPLES, bars
from whyserve.inference import novelty


def warns(model, image):
    return "out_of_distribution" in {warning.code for warning in model.predict(image).warnings}


def test_the_distance_is_mahalanobis():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(20_000, 3)) @ np.array([[1, 0.5, 0], [0, 2, 0.3], [0, 0, 0.5]])
    point = np.array([2.0, -3, 1])
    expected = mahalanobis(point, rows.mean(0), np.linalg.inv(np.cov(rows.T)))
    assert novelty.Gaussian.fit(rows).distance(point) == pytest.approx(expected, rel=0.01)


def test_about_one_in_a_hundred_unseen_images_passes_the_threshold():
    gaussian, threshold = novelty.calibrate(bars(600).images, None)
    distances = gaussian.distance(np.array([novelty.statistics(image) for image in bars(1500, seed=1).images]))
    assert 0.001 < np.mean(distances > threshold) < 0.03


def test_copies_within_a_group_do_not_tighten_the_threshold():
    images = bars(30).images.repeat(10, 0)
    assert novelty.calibrate(images, np.arange(30).repeat(10))[1] > 1.3 * novelty.calibrate(images, None)[1]


def test_too_few_images_give_no_threshold():
    assert novelty.calibrate(bars(19).images, None) is None


def test_digits_warns_of_blank_noisy_and_inverted_images_and_not_of_digits(digits):
    digit = digits.predict(EXAMPLES[0], include="input").input
    assert not any(warns(digits, path) for path in EXAMPLES)
    assert all(warns(digits, image) for image in (0 * digit, np.random.default_rng(0).random((32, 32)), 1 - digit))
    assert digits.explain(1 - digit, methods="none", fusion="none").warnings[0].code == "out_of_distribution"
