import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.calibration import calibration_curve

from whyserve.model.metrics.calibration import fit_temperature, reliability
from whyserve.model.tasks import MultiLabel, SingleLabel


def drawn(count, seed, temperature=3):
    """Logits that are too sure by a known factor, and classes drawn from the true probabilities."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 2, (count, 4))
    return temperature * logits, (logits + rng.gumbel(size=logits.shape)).argmax(1)


@pytest.mark.parametrize("temperature", [0.5, 3])
def test_the_temperature_that_made_the_data_is_found(temperature):
    assert fit_temperature(*drawn(20_000, 0, temperature)) == pytest.approx(temperature, rel=0.03)


def test_a_sample_with_no_mistake_does_not_give_certainty():
    logits = 5 * np.eye(3)[np.arange(48) % 3]
    assert softmax(logits[0] / fit_temperature(logits, logits.argmax(1)))[0] == pytest.approx(49 / 50, abs=1e-4)


def test_sets_cover_nine_in_ten_on_average_even_from_a_small_sample():
    covered = []
    for seed in range(200):
        task = SingleLabel().calibrated(*drawn(39, seed))
        covered += [label in task.prediction_set(row) for row, label in zip(*drawn(40, 1000 + seed), strict=True)]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.015)


def test_each_finding_gets_its_own_shift_and_unknown_labels_count_for_nothing():
    rng = np.random.default_rng(0)
    true = rng.normal(0, 2, (20_000, 3))
    truth = np.where(rng.random(true.shape) < 0.2, -1, rng.random(true.shape) < expit(true))
    truth[:, 2] = -1
    task = MultiLabel("abc").calibrated(logits := 2 * (true + np.array([1, -2, 0])), truth)
    np.testing.assert_allclose(task.scores(logits), expit(true), atol=0.02)
    assert (task.label(logits) == task.scores(logits).argmax(1)).all()


def test_the_diagram_is_scikit_learns_and_the_error_its_weighted_gap():
    logits, truth = drawn(2000, 0)
    sure, right = softmax(logits, 1).max(1), logits.argmax(1) == truth
    frequency, confidence = calibration_curve(right, sure, n_bins=10)
    found, counts = reliability(sure, right, np.arange(2000)), np.histogram(sure, 10, (0, 1))[0]
    np.testing.assert_allclose([(each.frequency, each.confidence) for each in found.bins], np.c_[frequency, confidence])
    assert found.error == pytest.approx(counts[counts > 0] @ np.abs(frequency - confidence) / 2000)
    assert found.error_interval[0] < found.error < found.error_interval[1]
