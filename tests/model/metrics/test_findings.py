import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from whyserve.model.metrics.findings import measure_findings, youden_cut


def draw(seed, count=80):
    rng = np.random.default_rng(seed)
    truth = rng.choice([1, 0, -1], (count, 2), p=[0.35, 0.5, 0.15])
    return truth, ((truth == 1) * 1.5 + rng.normal(size=truth.shape)).round(1)  # Rounding makes ties.


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_the_scores_are_scikit_learns_on_the_images_where_a_finding_is_known(seed):
    truth, scores = draw(seed)
    found, balanced = measure_findings("ab", truth, scores, scores > 0.5, None), []
    for name, column, values in zip("ab", truth.T, scores.T, strict=True):
        known, ours = column >= 0, found.findings[name]
        assert ours.auc == pytest.approx(metrics.roc_auc_score(column[known], values[known]))
        expected = metrics.recall_score(column[known], values[known] > 0.5, average=None)
        assert [ours.specificity, ours.sensitivity] == pytest.approx(expected)
        assert ours.auc_interval[0] < ours.auc < ours.auc_interval[1]
        balanced.append(expected.mean())
    assert found.balanced_accuracy == pytest.approx(np.mean(balanced))


@given(st.integers(0, 1000))
def test_the_cut_is_at_the_roc_curves_best_point(seed):
    truth, scores = (each[:, 0] for each in draw(seed))
    false, true, _ = metrics.roc_curve(truth[truth >= 0], scores[truth >= 0])
    called = scores > youden_cut(scores, truth)
    assert called[truth == 1].mean() - called[truth == 0].mean() == pytest.approx((true - false).max())


def test_too_few_images_choose_no_cut_and_an_absent_finding_gets_no_scores():
    truth, scores = draw(0)
    truth[:, 1] = 0
    assert youden_cut(scores[:, 1], truth[:, 1]) is None
    assert list(measure_findings("ab", truth, scores, scores > 0.5, None).findings) == ["a"]


def test_copies_of_a_patients_images_do_not_narrow_the_interval():
    truth, scores = draw(1)
    once = measure_findings("ab", truth, scores, scores > 0.5, None)
    copied = (np.tile(each, (4, 1)) for each in (truth, scores, scores > 0.5))
    often = measure_findings("ab", *copied, np.tile(np.arange(80), 4))
    assert often.findings["a"].auc_interval == pytest.approx(once.findings["a"].auc_interval)
