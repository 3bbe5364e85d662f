from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import bars, spotted, tiny_recipe
from whyserve.core.errors import DataError
from whyserve.datasets.split import assign_folds, split
from whyserve.workflows.training.pipeline import train

DATA = bars(150, size=8)


@given(st.integers(0, 1000), st.integers(40, 150))
def test_no_group_is_on_two_sides_even_across_classes(seed, count):
    groups = np.random.default_rng(seed).integers(count, size=150).astype(str)
    parts = vars(split(replace(DATA, groups=groups), 0.2, 0.1, seed)).values()
    assert sum(len(set(part.groups)) for part in parts) == len(set(groups))
    assert sorted(name for part in parts for name in part.names) == sorted(DATA.names)
    assert all(len(part) for part in parts)


def test_each_class_gets_its_share():
    parts = split(DATA, 0.2, 0.1, 0)
    assert tuple(np.bincount(each.labels).tolist() for each in vars(parts).values()) == ([35] * 3, [5] * 3, [10] * 3)


def test_a_split_of_groups_depends_on_the_seed_and_not_on_the_order_of_rows():
    data = replace(DATA, groups=DATA.names)
    chosen = set(split(data, 0.2, 0.1, 0).test.names)
    assert set(split(data.select(np.arange(150)[::-1]), 0.2, 0.1, 0).test.names) == chosen
    assert set(split(data, 0.2, 0.1, 1).test.names) != chosen


def test_a_given_test_part_is_kept_and_validation_comes_from_training():
    parts = split(replace(DATA, parts=np.repeat(["train", "test"], [120, 30])), 0.4, 0.1, 0)
    assert parts.test.names.tolist() == DATA.names[120:].tolist()
    assert len(parts.validation) == 12


def test_a_given_split_that_shares_a_group_is_refused():
    data = replace(DATA, parts=np.repeat(["train", "test"], [121, 29]), groups=(np.arange(150) // 2).astype(str))
    with pytest.raises(DataError, match="'60' is in both train and test"):
        split(data, 0.2, 0.1, 0)


def test_a_class_with_no_training_images_is_refused(tmp_path):
    with pytest.raises(DataError, match="'square' has no training images"):
        train(replace(DATA, parts=np.where(DATA.labels == 2, "test", "train")), tiny_recipe(), tmp_path / "out", "out")


def test_balanced_rows_take_the_classes_in_turn_without_repeats():
    data = DATA.select((DATA.labels > 0) | (np.arange(150) < 9))
    rows = data.balanced_rows(23, 0)
    assert len(set(rows)) == 23
    assert np.bincount(data.labels[rows]).tolist() == [3, 10, 10]


@pytest.mark.parametrize("seed", range(5))
def test_folds_keep_patients_whole_and_share_out_each_class(seed):
    data = spotted(150, seed)
    folds = assign_folds(data, 5, seed)
    assert all(len(set(folds[data.groups == group])) == 1 for group in data.groups)
    assert [np.bincount(folds[data.labels == label]).tolist() for label in range(3)] == [[10] * 5] * 3
