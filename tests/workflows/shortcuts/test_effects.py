import numpy as np
import pytest

from whyserve.datasets.dataset import Dataset
from whyserve.workflows.shortcuts.effects import effect_of, rate_difference


def test_answers_that_only_churn_are_no_finding():
    before, patients = np.arange(200) < 40, np.arange(200)
    churned, turned = effect_of(before, np.roll(before, 40), patients), effect_of(before, patients < 80, patients)
    assert (churned.share.mean, churned.is_finding) == (0.2, False)
    assert (turned.share.mean, turned.is_finding) == (0.2, True)


def test_a_sites_mix_of_classes_does_not_pass_for_its_effect():
    """Class 1 is mistaken for class 2 half the time and class 0 never, at both sites. One site has more of class 1."""
    labels = np.repeat([0, 1, 0, 1], [80, 20, 20, 80])
    data = Dataset(np.zeros((200, 1, 1, 1)), labels, ("a", "b", "c"), np.arange(200).astype(str))
    site, called, once = np.arange(200) >= 100, (labels == 1) & (np.arange(200) % 2 == 0), np.ones(200, int)
    assert rate_difference(data, 2, site, called)(once) == pytest.approx(0)
    assert rate_difference(data, 2, site, site & (np.arange(200) % 4 == 0))(once) == pytest.approx(0.25)
    assert rate_difference(data, 2, np.arange(200) < 4, called) is None
