from dataclasses import replace

import numpy as np
import pytest

from tests.support import bars
from whyserve.core.errors import DataError
from whyserve.datasets.metadata import columns_with_few_levels, levels, named_column


def test_numbers_are_binned_in_order_and_missing_values_stay_out():
    found = levels(np.array([*(f"{age},5" for age in range(5, 21)), "", "N/A"]))
    assert found.codes.tolist() == [*np.arange(4).repeat(4), -1, -1]
    assert found.names == ["5.5 to 8.5", "9.5 to 12.5", "13.5 to 16.5", "17.5 to 20.5"]


def test_a_level_is_one_however_it_is_typed():
    codes, names, _ = levels(np.array(["North", "north ", "south"]))
    assert (codes.tolist(), names) == ([0, 0, 1], ["North", "south"])


def test_only_columns_with_few_levels_are_used_unasked_and_a_wrong_name_lists_the_right_ones():
    rows = np.arange(30)
    columns = {"Site": rows % 2, "age": rows, "uid": np.char.add("u", rows.astype(str)), "same": 0 * rows}
    data = replace(bars(30), metadata={name: values.astype(str) for name, values in columns.items()})
    assert list(columns_with_few_levels(data)) == ["Site"]
    assert (named_column(data, "site")[0], len(named_column(data, "age")[1].names)) == ("Site", 4)
    with pytest.raises(DataError, match=r"no metadata column 'scanner'.*'Site', 'age'"):
        named_column(data, "scanner")
    with pytest.raises(DataError, match="has 1 different values"):
        named_column(data, "same")
