"""Repeating the split that a model was trained with, so that what it held out is held out again."""

from dataclasses import replace

import numpy as np

from whyserve.core.errors import DataError
from whyserve.datasets.copies import with_copies_joined
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.split import assign_parts
from whyserve.model.bundle.manifest import Manifest

_TEST, _VALIDATION = 0.2, 0.15


def as_split_for(data: Dataset, manifest: Manifest) -> Dataset:
    """The data with the model's parts. For an imported model, or data with no training part, they stay the data's.

    Nor does a repaired model divide parts that the data brings: these may be other scans than it was repaired on.
    """
    return (
        as_split_for_repair(data, manifest) if manifest.parent and data.parts is None else _as_trained(data, manifest)
    )


def as_split_for_repair(data: Dataset, manifest: Manifest) -> Dataset:
    """The data in three parts. Where the model has held out only one part, the other is drawn from that: its training
    scans would flatter a calibration as much as a test."""
    data = _as_trained(data, manifest)
    held_out = set() if data.parts is None else set(data.parts.tolist()) - {"train"}
    if data.parts is None or "train" not in data.parts or not held_out:
        joined = with_copies_joined(replace(data, parts=None))[0]
        return replace(joined, parts=assign_parts(joined, _TEST, _VALIDATION, 0))
    parts, rest = data.parts.astype("U10"), data.parts != "train"
    if len(held_out) == 1:
        drawn = assign_parts(replace(data.select(rest), parts=None), 0, _VALIDATION / (_TEST + _VALIDATION), 0)
        parts[rest] = np.where(drawn == "train", "test", drawn)
    return replace(data, parts=parts)


def _as_trained(data: Dataset, manifest: Manifest) -> Dataset:
    recipe = manifest.origin.get("recipe")
    if not recipe or (data.parts is not None and "train" not in data.parts):
        return data
    seen = data if manifest.metrics.get("grouped", True) else replace(data, groups=None)
    try:
        joined = with_copies_joined(seen)[0] if recipe.get("join_copies") else seen
        parts = assign_parts(joined, recipe["test_fraction"], recipe["validation_fraction"], recipe["split_seed"])
    except DataError:  # Training refuses a split with a patient on two sides, so this is not the model's data.
        return data
    # Patients that training was not told of still count for the intervals.
    return replace(joined if seen.groups is data.groups else data, parts=parts)
