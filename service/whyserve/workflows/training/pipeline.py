"""From a data set and a recipe to a bundle."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from whyserve.core.settings import Device
from whyserve.core.types import Progress, silent
from whyserve.datasets.copies import with_copies_joined
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.slice_order import ordered_stacks
from whyserve.datasets.split import Split, assign_parts
from whyserve.model.bundle.reading import Bundle
from whyserve.model.bundle.writing import check_destination, write_bundle
from whyserve.model.nets.device import torch_device
from whyserve.workflows.training.assessment import assess
from whyserve.workflows.training.built_in import train_built_in
from whyserve.workflows.training.checkpoint import checkpoint_folder
from whyserve.workflows.training.pretrained.training import train_pretrained
from whyserve.workflows.training.recipe import PretrainedRecipe, Recipe
from whyserve.workflows.training.run import Run
from whyserve.workflows.training.symmetry import harmless_flip


def train(
    data: Dataset,
    recipe: Recipe,
    out: Path,
    name: str,
    *,
    overwrite: bool = False,
    keep_patient_pixels: bool = False,
    device: Device = "auto",
    progress: Progress = silent,
    say: Callable[[str], None] = lambda _: None,
) -> Bundle:
    """Split, fit, export and write. A run that was killed resumes from OUT.checkpoint."""
    check_destination(out, overwrite)
    joined, notes = with_copies_joined(data) if recipe.join_copies else (data, [])
    for note in notes:
        say(note)
    assigned = assign_parts(joined, recipe.test_fraction, recipe.validation_fraction, recipe.split_seed)
    parts = Split.of(joined := replace(joined, parts=assigned), assigned)
    data.task.check_learnable(data.classes, parts.train.labels)
    if recipe.flip == "auto":
        recipe = recipe.model_copy(
            update={"flip": harmless_flip(parts.train, recipe.preprocessing(parts.train.images))}
        )
        say(f"Flips that are shown to leave the labels true: {recipe.flip}.")
    held_out = f"{len(parts.validation)} for validation, " * bool(parts.validation) + f"{len(parts.test)} for test"
    say(f"Training on {len(parts.train)} images ({torch_device(device)}); {held_out}.")
    run: Run[Any] = Run(parts, recipe, out, name, data.groups is not None, keep_patient_pixels, device, progress, say)
    builder, history = train_pretrained(run) if isinstance(recipe, PretrainedRecipe) else train_built_in(run)
    sets_confidence = not builder.is_cross_validated
    builder.measure("validation", parts.validation, recipe.calibrate and sets_confidence, sets_confidence)
    builder.measure("test", parts.test)
    if recipe.calibrate:
        builder.fit_volume_rule(parts.validation, parts.test)
        if not parts.validation and ordered_stacks(parts.train):
            say("No volume rule was fitted: that needs validation patients. Pass --set validation_fraction=0.1.")
    if recipe.choose_maps:
        builder.choose_maps(parts.validation)
    builder.add_metrics(assessment=assess(builder.manifest, parts, recipe))
    bundle = write_bundle(out, *builder.finish(recipe.credit, history, joined, recipe.concepts), overwrite)
    shutil.rmtree(checkpoint_folder(out), ignore_errors=True)
    return bundle
