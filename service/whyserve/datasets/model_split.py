"""Repeating the split that a model was trained with, so that what it held out is held out again."""

from dataclasses import replace

from whyserve.core.errors import DataError
from whyserve.datasets.copies import with_copies_joined
from whyserve.datasets.dataset import Dataset, Texts
from whyserve.datasets.split import assign_parts
from whyserve.model.bundle.manifest import Manifest


def parts_for(data: Dataset, manifest: Manifest) -> Texts | None:
    """[N] of PARTS. For an imported model, or data with no training part, they are the data's own."""
    recipe = manifest.origin.get("recipe")
    if not recipe or (data.parts is not None and "train" not in data.parts):
        return data.parts
    data = data if manifest.metrics.get("grouped", True) else replace(data, groups=None)
    try:
        data = with_copies_joined(data)[0] if recipe.get("join_copies") else data
        return assign_parts(data, recipe["test_fraction"], recipe["validation_fraction"], recipe["split_seed"])
    except DataError:  # Training refuses a split with a patient on two sides, so this is not the model's data.
        return data.parts
