import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.files import item
from whyserve.pacs.completeness import missing_slices

HEAD_CT = np.cumsum([0, *[4.22] * 13, 1.14, *[7.38] * 13])  # thin slices through the base of the skull


def headers(numbers, depths=None, **attributes):
    """Slices of 2 mm, by default each at the place of its number."""
    depths = [2 * number for number in numbers] if depths is None else depths
    plane = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "SliceThickness": 2, **attributes}
    return [
        item(InstanceNumber=number, ImagePositionPatient=None if depth is None else [0, 0, round(depth, 3)], **plane)
        for number, depth in zip(numbers, depths, strict=True)
    ]


@pytest.mark.parametrize(
    "series",
    [
        headers(range(1, 21)),
        headers(range(20)),
        headers(range(101, 121)),
        headers(range(1, 41, 2), range(0, 40, 2)),
        headers(range(1, 29), HEAD_CT),
        headers(range(37, 57), ImagesInAcquisition=20),
        headers(range(1, 21), ImagesInAcquisition=1),
        headers(range(1, 21), [None] * 20),
        headers([None] * 20, range(20)),
        headers([1]),
    ],
)
def test_the_ways_in_which_scanners_number_a_whole_series_pass(series):
    assert missing_slices(series, True) is None


@pytest.mark.parametrize(
    ("series", "reason"),
    [
        (headers([1, 2, 4, 5, 9]), "skip 3, 6 to 8"),
        (headers(range(1, 21, 2)), "skip 2, 4"),
        (headers([1, 2, 5], [None] * 3), "skip 3 to 4"),
        (headers(range(1, 6), [0, 2, 4, 18, 20]), "a gap of 14 mm"),
        (headers([None] * 5, [0, 2, 4, 8, 10]), "a gap of 4 mm"),
        (headers(range(7, 21)), "start at 7"),
        (headers(range(1, 13), ImagesInAcquisition=20), "12 of the 20"),
        (headers(range(1, 13), NumberOfSlices=47), "12 of the 47"),
    ],
)
def test_each_sign_of_missing_slices_is_named(series, reason):
    assert reason in missing_slices(series, True)


def test_a_rule_can_say_that_numbers_start_anywhere():
    assert missing_slices(headers(range(7, 21)), False) is None


@given(st.sets(st.integers(1, 30), min_size=1))
def test_only_a_missing_end_goes_unnoticed(kept):
    assert (missing_slices(headers(sorted(kept)), True) is None) == (len(kept) == max(kept))
