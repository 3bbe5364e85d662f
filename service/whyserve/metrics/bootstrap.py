"""The cluster bootstrap. Whole groups are resampled, because the images of one patient are alike."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whyserve.schema.arrays import Floats, Indices

_RESAMPLES = 2000


def interval(statistic: Callable[[Indices], Floats | float], groups: NDArray[Any]) -> Floats:
    """The 95% percentile interval [..., 2] of a statistic [...] of [N] weights: how often each row is drawn.

    A resample for which the statistic is NaN, such as one without a rare finding, is left out.
    """
    names, members = np.unique(groups, return_inverse=True)
    rng, count = np.random.default_rng(0), len(names)
    draws = (np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(_RESAMPLES))
    return np.nanquantile([statistic(times[members]) for times in draws], [0.025, 0.975], axis=0).T
