"""Every shortcut that a data set offers to a model."""

import math
from dataclasses import replace

import numpy as np

from whyserve.core.types import Floats, Progress, Values, as_floats
from whyserve.datasets.dataset import Dataset
from whyserve.images.display import eight_bit
from whyserve.images.preprocessing import Preprocessing
from whyserve.workflows.shortcuts.borders import find_borders
from whyserve.workflows.shortcuts.looks import find_looks
from whyserve.workflows.shortcuts.markers import find_markers
from whyserve.workflows.shortcuts.probes import is_grey
from whyserve.workflows.shortcuts.shortcut import SAME_SCANS, Shortcut, overlap

_MOST_SCANS, _FEWEST_SCANS, _MOST_VALUES = 600, 100, 2**26
_SMALLEST_SIDE = 16
_STAGE = "Looking for shortcuts"


def as_picture(steps: Preprocessing, stored: Values) -> Floats:
    """Inputs as this package takes them: rows before columns, on the scale on which the model's range is [0, 1]."""
    return steps.by_rows(steps.to_unit(as_floats(stored)))


def as_input(steps: Preprocessing, picture: Floats) -> Floats:
    """Undo `as_picture`. A model that only ever gets 256 levels gets those."""
    return as_floats(eight_bit(picture.clip(0, 1)) if steps.gives_levels else steps.by_rows(steps.from_unit(picture)))


def searched_count(steps: Preprocessing) -> int:
    """How many scans a search takes. It holds them in memory."""
    return min(_MOST_SCANS, max(_FEWEST_SCANS, _MOST_VALUES // math.prod(steps.shape)))


def find_shortcuts(data: Dataset, steps: Preprocessing, progress: Progress) -> list[Shortcut]:
    """Of up to `searched_count` scans, in the order of `balanced_rows`."""
    progress(_STAGE, 0, 3)
    masks = None if data.masks is None else steps.by_rows(data.masks[:])
    markers, data = find_markers(replace(data, images=as_picture(steps, data.images[:]), masks=masks))
    progress(_STAGE, 1, 3)
    looks = find_looks(
        data, has_colour=steps.parts == 1 and not all(map(is_grey, data.images)), size=_acquired_size(data, steps)
    )
    progress(_STAGE, 2, 3)
    # A look shows at the edge too. That is no border of its own.
    looked = [scans for look in looks for scans in (look.bearers, ~look.bearers)]
    borders = [
        each for each in find_borders(data) if all(overlap(each.bearers, scans) < SAME_SCANS for scans in looked)
    ]
    progress(_STAGE, 3, 3)
    return [*markers, *looks, *borders]


def _acquired_size(data: Dataset, steps: Preprocessing) -> tuple[int, ...]:
    """The rows and columns of a picture, or of its file if that has fewer."""
    size = np.minimum(data.source_size or steps.size, steps.size).clip(min=min(_SMALLEST_SIDE, *steps.size))
    return steps.by_rows(np.broadcast_to(0, size)).shape[-2:]
