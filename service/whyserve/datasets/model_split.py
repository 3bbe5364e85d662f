"""Repeating the split that a model was trained with, so that what it held out is held out again."""

from dataclasses import replace

from whyserve.core.errors import DataError
from whyserve.datasets.copies import with_copies_joined
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.split import assign_parts
from whyserve.model.bundle.manifest import Manifest


def as_split_for(data: Dataset, manifest: Manifest) -> Dataset:
    """The data with the model's parts. For an imported model, or data with no training part, they stay the data's."""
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
