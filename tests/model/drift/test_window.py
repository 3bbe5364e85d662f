import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest

from whyserve.model.bundle.manifest import DRIFT_WINDOW
from whyserve.model.bundle.reading import open_bundle
from whyserve.model.drift.window import Window

BUNDLE = open_bundle("retina")
COUNT = len(BUNDLE.manifest.baseline.signals)


def report_of(ranks):
    window = Window(BUNDLE)
    for rank in ranks:
        window.add([int(10 * rank)] + [0] * (COUNT - 1))
    return window.report()


def brightness(report):
    return next(each for each in report.signals if each.name == "brightness")


@given(st.floats(0.2, 5), st.integers(100, 200))
def test_a_change_is_scipys_kolmogorov_smirnov_statistic_to_within_a_decile(power, count):
    ranks = np.random.default_rng(count).random(count) ** power
    exact = kstest(ranks, "uniform")
    assert exact.statistic - 0.1 <= brightness(report_of(ranks)).change <= exact.statistic + 1e-3


@pytest.mark.parametrize("later", [7, 50, 113, 200, 231])
def test_only_the_latest_scans_count(later):
    report = report_of([0.95] * 400 + [0.05] * later)
    share = min(1, later / DRIFT_WINDOW)  # of the window that lies in the first decile
    assert (report.images, brightness(report).change) == (DRIFT_WINDOW, pytest.approx(max(share - 0.1, 0.9 - share)))


def test_a_few_scans_tell_nothing_and_show_nothing():
    report = report_of([0.95] * 99)
    assert (report.images, report.drifted, report.signals) == (99, False, [])


@pytest.mark.parametrize("name", ["texture", "anatomy"])
@pytest.mark.parametrize(("decile", "change"), [(0, 0), (9, 0.9)])
def test_a_distance_counts_only_when_it_rises(name, decile, change):
    """The scans that a baseline was fitted to are nearer to it than any others."""
    window = Window(BUNDLE)
    for number in range(DRIFT_WINDOW):
        window.add([decile if each.measure == name else number % 10 for each in window.signals])
    found = next(each for each in window.report().signals if each.name == name)
    assert (found.change, found.changed) == (change, bool(change))
