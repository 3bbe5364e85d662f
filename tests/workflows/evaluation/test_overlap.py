import numpy as np
import pytest

from whyserve.workflows.evaluation.overlap import centre_map, hits, share_inside

MASK = np.pad(np.ones((6, 6), bool), 17)


@pytest.mark.parametrize(
    ("peak", "expected"), [((20, 20), True), ((20, 24), True), ((20, 25), False), ((24, 24), False)]
)
def test_a_peak_hits_within_two_pixels_of_the_outline(peak, expected):
    values = np.zeros((40, 40))
    values[peak] = 1
    assert hits(values, MASK) == expected


def test_a_lone_bright_pixel_is_smoothed_away_and_a_map_with_no_evidence_misses():
    values = MASK.astype(float)
    values[8, 8] = 5
    assert hits(values, MASK)
    assert hits(centre_map((40, 40)), MASK)
    assert not any(hits(each, np.ones_like(MASK)) for each in (0 * values, -values, np.ones((40, 40))))


def test_the_share_is_of_the_positive_part():
    values = np.where(MASK, 1.0, -3)
    values[0, :12] = 1
    assert share_inside(values, MASK) == 36 / 48
