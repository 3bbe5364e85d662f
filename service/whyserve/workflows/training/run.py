"""`Run`: what the stages of one training run share, and the draft of the bundle that it makes."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from whyserve._version import __version__
from whyserve.core.settings import Device
from whyserve.core.types import Progress, as_floats
from whyserve.datasets.split import Split
from whyserve.images.preprocessing import Preprocessing
from whyserve.model.bundle.manifest import Manifest, MethodDefaults, occlusion_defaults
from whyserve.model.bundle.membership import bloom_filter
from whyserve.workflows.builder import BundleBuilder
from whyserve.workflows.training.checkpoint import Checkpoint, checkpoint_folder
from whyserve.workflows.training.recipe import Recipe

Kind = TypeVar("Kind", bound=Recipe)

_MEDIAN_SAMPLE = 32
# Recipe keys that play no part in the checkpointed stages, so that changing them does not void those.
_AFTER_FITTING = {
    *("description", "credit", "calibrate", "choose_maps", "concepts", "references", "reference_count"),
    *("samples", "baseline", "occlusion_window", "occlusion_stride", "occlusion_baseline"),
    *("head_steps", "head_batch_size", "head_learning_rate"),
}


@dataclass(frozen=True)
class Run(Generic[Kind]):
    parts: Split
    recipe: Kind
    out: Path
    name: str
    has_patients: bool  # The data names them. Without that, its groups only join copies.
    keep_patient_pixels: bool
    device: Device
    progress: Progress
    say: Callable[[str], None]

    @cached_property
    def preprocessing(self) -> Preprocessing:
        return self.recipe.preprocessing(self.parts.train.images)

    def checkpoint(self, starting_point: bytes = b"") -> Checkpoint:
        """`starting_point` stands for weights that the recipe only names."""
        data = self.parts.train
        digest = hashlib.sha256(self.recipe.model_dump_json(exclude=_AFTER_FITTING).encode() + starting_point)
        for rows in (data.images, [data.labels], () if data.masks is None else data.masks):
            for values in rows:
                digest.update(values.tobytes())
        checkpoint = Checkpoint(checkpoint_folder(self.out), digest.hexdigest())
        if state := checkpoint.load():
            self.say(f"Resuming from step {state['step']}.")
        return checkpoint

    def builder(self, files: dict[str, bytes], metrics: dict[str, Any], **fields: Any) -> BundleBuilder:
        """`fields` are those of the manifest that describe these files."""
        data, recipe, steps = self.parts.train, self.recipe, self.preprocessing
        hidden = recipe.occlusion_baseline
        if hidden is None and steps.is_volumetric:  # A mid-grey cube would pass for a lesion in an MR volume.
            hidden = float(np.median(as_floats(data.images[data.balanced_rows(_MEDIAN_SAMPLE, recipe.seed)])))
        draft = Manifest(
            name=self.name,
            description=recipe.description,
            labels=data.classes,
            task=data.task.name,
            thresholds=data.task.thresholds,
            input=steps,
            references="means",
            defaults=MethodDefaults(
                samples=recipe.samples,
                baseline=steps.range[0] if recipe.baseline is None else recipe.baseline,
                occlusion_baseline=np.clip(steps.from_unit(0.5) if hidden is None else hidden, *steps.range),
                **occlusion_defaults(steps.size, recipe.occlusion_window, recipe.occlusion_stride),
            ),
            training_images=bloom_filter(data.images, data.groups if self.has_patients else None),
            metrics={"training_images": len(data), "grouped": self.has_patients, **metrics},
            origin={"whyserve": __version__, "recipe": recipe.for_manifest()},
            **fields,
        )
        return BundleBuilder(draft, files, self.device, self.progress, self.say)
