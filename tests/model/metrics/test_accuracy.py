import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score, balanced_accuracy_score

from whyserve.model.metrics.accuracy import measure

RNG = np.random.default_rng(0)
LABELS = RNG.choice(3, 400, p=[0.7, 0.2, 0.1])
PREDICTED = np.where(RNG.random(400) < 0.6, LABELS, 0)


def test_the_scores_are_scikit_learns_and_the_interval_is_near_wilsons():
    scores = measure(LABELS, PREDICTED)
    assert scores.accuracy == pytest.approx(accuracy_score(LABELS, PREDICTED))
    assert scores.balanced_accuracy == pytest.approx(balanced_accuracy_score(LABELS, PREDICTED))
    wilson = binomtest(int((LABELS == PREDICTED).sum()), 400).proportion_ci(method="wilson")
    assert scores.accuracy_interval == pytest.approx(tuple(wilson), abs=0.008)


def test_a_perfect_score_still_has_an_interval():
    exact = binomtest(20, 20).proportion_ci()
    assert measure(LABELS[:20], LABELS[:20]).accuracy_interval == pytest.approx(tuple(exact))


def test_copies_of_a_patients_scan_do_not_narrow_the_interval():
    copies = measure(LABELS.repeat(9), PREDICTED.repeat(9), np.arange(400).repeat(9))
    assert copies.accuracy_interval == pytest.approx(measure(LABELS, PREDICTED).accuracy_interval)
