"""The cluster bootstrap. Whole groups are resampled, because the images of one patient are alike."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from whyserve.core.types import Floats, Indices, Mask

_RESAMPLES = 2000


class Share(BaseModel):
    """A mean over images, with its 95% interval over their groups."""

    mean: float
    interval: tuple[float, float]


def share_of(values: NDArray[Any], groups: NDArray[Any]) -> Share:
    """Of values in [0, 1]. Where all are 0 or all are 1, so is every resample; the exact binomial bound stands in."""
    mean, certain = float(values.mean()), 0.025 ** (1 / len(np.unique(groups)))
    if mean in (0, 1):
        return Share(mean=mean, interval=(certain, 1) if mean else (0, 1 - certain))
    return Share(mean=mean, interval=interval(lambda weights: weights @ values / weights.sum(), groups).tolist())


def weighted_mean(values: NDArray[Any], counted: Mask) -> Callable[[Indices], float]:
    """The mean of some rows, as a statistic for `interval`."""
    return lambda weights: weights[counted] @ values[counted] / total if (total := weights[counted].sum()) else np.nan


def interval(statistic: Callable[[Indices], Floats | float], groups: NDArray[Any]) -> Floats:
    """The 95% percentile interval [..., 2] of a statistic [...] of [N] weights: how often each row is drawn.

    A resample for which the statistic is NaN, such as one without a rare finding, is left out.
    """
    names, members = np.unique(groups, return_inverse=True)
    rng, count = np.random.default_rng(0), len(names)
    draws = (np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(_RESAMPLES))
    return np.nanquantile([statistic(times[members]) for times in draws], [0.025, 0.975], axis=0).T
