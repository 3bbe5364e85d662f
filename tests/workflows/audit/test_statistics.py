import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import f_oneway

from whyserve.workflows.audit import statistics

NO_STRATA = np.zeros(300, int)


def test_tracking_is_the_adjusted_eta_squared_of_an_anova():
    rng = np.random.default_rng(0)
    sites = rng.integers(4, size=300)
    values = sites * 0.5 + rng.normal(size=300)
    f = f_oneway(*(values[sites == site] for site in range(4))).statistic
    assert statistics.tracking(values, sites, NO_STRATA) == pytest.approx((f - 1) / (f + 296 / 3))


def test_a_latent_for_the_disease_tracks_a_confounded_site_only_overall():
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 2
    sites, values = np.where(rng.random(300) < 0.9, labels, 1 - labels), 5 * labels + rng.normal(size=300)
    assert statistics.tracking(values, sites, NO_STRATA) > 0.4
    assert statistics.tracking(values, sites, labels) < 0.02
    assert statistics.tracking(values, labels, labels) is None


def test_many_levels_do_not_pass_for_tracking():
    values = np.random.default_rng(0).normal(size=300)
    assert statistics.tracking(values, np.arange(300) % 60, NO_STRATA) < 0.1
    assert statistics.tracking(values, np.arange(300), NO_STRATA) is None
    assert statistics.tracking(values, np.full(300, -1), NO_STRATA) is None


@given(st.integers(16, 60), st.integers(0, 99))
def test_the_hotspot_is_the_best_of_all_squares(size, seed):
    values = np.random.default_rng(seed).random((size, size)) ** 8
    spot = statistics.hotspot(values)
    sums = np.lib.stride_tricks.sliding_window_view(values, (spot.side, spot.side)).sum((2, 3))
    assert (spot.top, spot.left) == np.unravel_index(sums.argmax(), sums.shape)
    assert spot.share == pytest.approx(sums.max() / values.sum())


def test_a_faint_patch_outweighs_strong_speckle_that_cancels():
    values = np.zeros((64, 64))
    values[24:48, 24:48] = 5 * (-1.0) ** np.add.outer(np.arange(24), np.arange(24))
    values[8:16, 40:48] = -1
    assert statistics.hotspot(statistics.net_magnitude(values))[:2] == (40, 8)


def test_the_copies_of_a_patient_do_not_make_a_chance_column_track():
    rng, patients = np.random.default_rng(0), np.arange(24).repeat(20)
    values, coded, strata = rng.normal(size=24)[patients], (np.arange(24) % 8)[patients], np.zeros(480, int)
    assert statistics.tracking(values, coded, strata) > 0.25
    once = statistics.tracking(values[::20], coded[::20], strata[::20])
    assert statistics.tracking(values, coded, strata, patients.astype(str)) == pytest.approx(once)


def test_classes_in_which_a_column_never_varies_do_not_dilute_it():
    rng, strata = np.random.default_rng(0), np.arange(300) % 3
    coded = np.where(strata == 0, np.arange(300) % 2, 0)
    values = np.where(strata == 0, coded + rng.normal(0, 0.1, 300), rng.normal(0, 5, 300))
    assert statistics.tracking(values, coded, strata) > 0.9
