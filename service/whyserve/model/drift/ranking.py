"""A scan's place among those of the baseline, for each signal.

A scan is ranked among the baseline's scans of its own predicted class. So the ranks stay even when only the mix of
diseases changes, and a scanner that changes moves them whatever the mix.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import safetensors.numpy

from whyserve.core.types import Floats, Indices, Values
from whyserve.model.bundle.manifest import BASELINE, DRIFT_BINS, DRIFT_WINDOW, Signal
from whyserve.model.bundle.reading import Bundle
from whyserve.model.drift.probe import Key, Measurement
from whyserve.model.novelty import Gaussian, held_out_distances

_FEWEST_PER_STRATUM = 30  # A rarer class's scans are ranked among all.
_MOST_ANSWERS = 32  # Only the commonest are watched, since each takes a dozen series in Prometheus.
_PRESENT_ABOVE = 0.75  # A concept counts as present where a scan has more of it than this share of the baseline's.
_DRAWS, _SELDOM = 1000, 0.995
_ALL = -1  # the stratum of every scan


class Ranker:
    def __init__(self, bundle: Bundle) -> None:
        assert bundle.manifest.baseline
        self._signals, self._arrays = bundle.manifest.baseline.signals, safetensors.numpy.load(bundle.read(BASELINE))
        self._rng = np.random.default_rng(0)

    def bins(self, measurement: Measurement) -> list[int]:
        """For each signal, the decile from 0. What is only absent or present takes the first and the last."""
        return [self._bin(signal, measurement.of(signal), measurement.stratum) for signal in self._signals]

    def _bin(self, signal: Signal, value: Floats, stratum: int) -> int:
        arrays, key = self._arrays, _name((signal.measure, signal.index))
        if signal.share is not None:
            return (DRIFT_BINS - 1) * bool(value > arrays.get(f"{key}/threshold", 0))
        if np.ndim(value):
            value = Gaussian(arrays[f"{key}/mean"], arrays[f"{key}/whitening"]).distance(value)
        return _decile(value, stratum, arrays, key, self._rng)


def _decile(value: Floats, stratum: int, arrays: dict[str, Values], name: str, rng: np.random.Generator) -> int:
    edges = arrays.get(f"{name}/edges/{stratum}", arrays[f"{name}/edges/{_ALL}"])
    first, last = edges.searchsorted(value), edges.searchsorted(value, "right")
    # Many scans may share a value, such as a median of black. Those are spread over the deciles that it fills.
    return int(first if first == last else rng.integers(first, last + 1))


def fit(measurements: Sequence[Measurement], groups: Indices) -> tuple[list[Signal], dict[str, Values]]:
    """The signals, and the arrays that `Ranker` needs: deciles, means and covariances over many scans.

    `groups` numbers the patients from 0.
    """
    strata = np.array([each.stratum for each in measurements])
    counts = Counter(key for each in measurements for key in each.values)
    answers = [key for key, _ in counts.most_common() if key[0] == "answer"][:_MOST_ANSWERS]
    signals, arrays, rng = [], dict[str, Values](), np.random.default_rng(0)
    windows = _windows(groups, rng)
    for key in [*(key for key in counts if key[0] != "answer"), *sorted(answers)]:
        values, name, share = np.array([each.values.get(key, False) for each in measurements]), _name(key), None
        if key[0] == "concept":
            arrays[f"{name}/threshold"] = threshold = np.quantile(values, [_PRESENT_ABOVE])
            values = values > threshold
        if values.ndim > 1:
            # A Gaussian lies closer to the scans that it was fitted to than to new ones, so each is measured without.
            gaussian, values = Gaussian.fit(values), held_out_distances(values, groups)
            arrays |= {f"{name}/mean": gaussian.mean, f"{name}/whitening": np.ascontiguousarray(gaussian.whitening)}
        if values.dtype == bool:
            share, bins = float(values.mean()), values * (DRIFT_BINS - 1)
        else:
            common = [each for each, count in Counter(strata.tolist()).items() if count >= _FEWEST_PER_STRATUM]
            for stratum, members in ({_ALL: values} | {each: values[strata == each] for each in common}).items():
                arrays[f"{name}/edges/{stratum}"] = np.quantile(members, np.arange(1, DRIFT_BINS) / DRIFT_BINS)
            bins = np.array([_decile(*each, arrays, name, rng) for each in zip(values, strata, strict=True)])
        fields = {"measure": key[0], "index": key[1], "share": share, "chance": _chance(bins, windows)}
        signals.append(Signal.model_validate(fields))
    return signals, arrays


def _windows(groups: Indices, rng: np.random.Generator) -> Indices:
    """[draws, scans]: rows of patients drawn at random, each with all their scans. One patient's scans are alike."""
    members = [np.flatnonzero(groups == each) for each in np.unique(groups)]
    draws = rng.integers(len(members), size=(_DRAWS, DRIFT_WINDOW))
    return np.array([np.concatenate([members[each] for each in draw])[:DRIFT_WINDOW] for draw in draws])


def _chance(bins: Indices, windows: Indices) -> float:
    """The baseline is itself a sample, whose own error adds to a window's."""
    is_below = bins[:, None] < np.arange(1, DRIFT_BINS)
    changes = np.abs(is_below[windows].mean(1) - is_below.mean(0)).max(1)
    return round(float(np.quantile(changes, _SELDOM)) * math.sqrt(1 + DRIFT_WINDOW / len(bins)), 3)


def _name(key: Key) -> str:
    return key[0] if key[1] is None else f"{key[0]}.{key[1]}"
