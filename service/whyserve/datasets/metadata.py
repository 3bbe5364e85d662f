"""A metadata column, such as a site or an age, as a few levels."""

import re
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from whyserve.core.errors import DataError, quoted
from whyserve.core.types import Indices
from whyserve.datasets.dataset import MISSING, Dataset, Texts, place_of

FEW_LEVELS = 12
_MOST_LEVELS = 100
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?")


class Levels(NamedTuple):
    codes: Indices  # [N]: each row's level, or -1 where its value is missing
    names: list[str]
    is_binned: bool  # They are ranges of a number.


def levels(column: Texts, bins: int = 4) -> Levels:
    """Values that differ only in case or in outer spaces are one level. Many numbers become quantile bins."""
    spelt = np.char.strip(column)
    texts = np.array([text.casefold() for text in spelt.tolist()])
    known, codes = ~np.isin(texts, list(MISSING)), np.full(len(texts), -1)
    distinct, firsts, codes[known] = np.unique(texts[known], return_index=True, return_inverse=True)
    if len(distinct) <= FEW_LEVELS or not all(map(_NUMBER.fullmatch, distinct)):
        return Levels(codes, spelt[known][firsts].tolist(), False)
    numbers = np.array([float(text.replace(",", ".")) for text in texts[known]])
    codes[known] = ranks = np.unique((rankdata(numbers, "min") - 1) * bins // len(numbers), return_inverse=True)[1]
    ranges = [numbers[ranks == rank] for rank in range(ranks.max() + 1)]
    return Levels(codes, [f"{each.min():g} to {each.max():g}" for each in ranges], True)


def columns_with_few_levels(data: Dataset) -> dict[str, Levels]:
    """Those that part the scans into a few groups as they stand."""
    columns = {name: levels(values) for name, values in data.metadata.items()}
    return {
        name: each
        for name, each in columns.items()
        if not each.is_binned and 1 < len(each.names) <= min(FEW_LEVELS, len(data) / 2)
    }


def named_column(data: Dataset, name: str) -> tuple[str, Levels]:
    """The column that a user asks for, whatever its case, under the data's own spelling."""
    if (place := place_of(name, names := list(data.metadata))) is None:
        others = f"Its columns are {', '.join(map(quoted, names[:20]))}" if names else "Give it one in a CSV of labels"
        raise DataError(f"The data has no metadata column {quoted(name)}. {others}.")
    found = levels(data.metadata[names[place]])
    if not 1 < len(found.names) <= _MOST_LEVELS:
        raise DataError(
            f"Column {quoted(name)} has {len(found.names)} different values in these scans, and grouping needs from 2 "
            f"to {_MOST_LEVELS}. Choose another."
        )
    return names[place], found
