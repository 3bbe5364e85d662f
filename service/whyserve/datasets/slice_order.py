"""The volumes that a data set's slices make up, where a column gives their order."""

import re
from collections import defaultdict

import numpy as np

from whyserve.core.types import Indices
from whyserve.datasets.dataset import Dataset, Texts
from whyserve.datasets.label_csv.table import key
from whyserve.datasets.labels import quantity

_ORDER = re.compile(r"(slice|frame|instance)(index|idx|number|num|no|nr|position|location)?|z")
_VOLUME = re.compile(r"(volume|series|scan|study)(id|uid|instanceuid|number|no|nr)?")
_FEWEST_SLICES = 6
_MOST_GAPS = 0.1  # as a share of the steps between slices


def ordered_stacks(data: Dataset) -> list[Indices]:
    """Each volume's rows, in order. A volume is a patient's slices, or those of one value of a column such as `series`.

    One whose slices are few, doubled, or a scattered selection is left out: its rows would not be neighbours.
    """
    order, volume = (_column(data, each) for each in (_ORDER, _VOLUME))
    owners = [each.tolist() for each in (data.groups, volume) if each is not None]
    if order is None or not owners:
        return []
    places, rows_of = np.array([quantity(text) for text in order.tolist()], float), defaultdict(list)
    for row, owner in enumerate(zip(*owners, strict=True)):
        rows_of[owner].append(row)
    stacks = (np.array(rows)[np.argsort(places[rows])] for rows in rows_of.values() if len(rows) >= _FEWEST_SLICES)
    return [rows for rows in stacks if _are_neighbours(np.diff(places[rows]))]


def _are_neighbours(steps: np.ndarray) -> bool:
    return bool(steps.min() > 0 and np.mean(steps > 1.5 * steps.min()) <= _MOST_GAPS)


def _column(data: Dataset, heading: re.Pattern[str]) -> Texts | None:
    return next((values for name, values in data.metadata.items() if heading.fullmatch(key(name))), None)
