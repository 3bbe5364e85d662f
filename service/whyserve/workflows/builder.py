"""`BundleBuilder`: what every new bundle gets after its graphs, whether it was trained, imported or repaired.

One rule holds for all that it stores: nothing may show one patient, unless the user has asked for that.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from whyserve.core.errors import BundleError, DataError
from whyserve.core.settings import Device
from whyserve.core.types import Floats, Progress, Values, as_floats, silent
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.slice_order import ordered_stacks
from whyserve.model import novelty
from whyserve.model.bundle.card import CROSS_VALIDATION, model_card
from whyserve.model.bundle.manifest import CARD, ENCODER, HEAD, REFERENCES, Manifest
from whyserve.model.bundle.operations import multiply_adds
from whyserve.model.bundle.reading import HeldBundle
from whyserve.model.bundle.references import PATIENTS_PER_MEAN, coarse_means, flat_greys
from whyserve.model.classifier import Classifier, in_batches
from whyserve.model.metrics.calibration import FEWEST_IMAGES
from whyserve.model.metrics.findings import UNKNOWN
from whyserve.model.session import Graph
from whyserve.model.tasks import task_of
from whyserve.model.volume_rule import normal_of
from whyserve.workflows import map_choice
from whyserve.workflows.baseline import with_training_baseline
from whyserve.workflows.by_volume import FEWEST_VOLUMES, fit_rule, labelled_volumes, measure_volumes
from whyserve.workflows.concepts.fitter import ConceptFitter, Contents

_REFERENCE_VALUES = 2**23
_FEWEST_FOR_FEATURES = 100  # Fewer images cannot give the covariance of hundreds of channels.


class BundleBuilder:
    """Completes a draft manifest and a model's graphs to a bundle. Each method adds one part."""

    def __init__(
        self,
        draft: Manifest,
        files: dict[str, bytes],
        device: Device = "cpu",
        progress: Progress = silent,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.manifest, self.files = draft, dict(files)
        self._update(multiply_adds=multiply_adds(files[ENCODER]))
        self._device, self._progress, self._say = device, progress, say
        self._encoder, self._head = Graph(files[ENCODER]), Graph(files[HEAD])
        self._arrays: dict[str, Values] = {}

    def measure(self, part: str, data: Dataset, calibrate: bool = False, choose_thresholds: bool = False) -> None:
        """Record how well it does on one part of the data, after fitting its confidence and thresholds to that."""
        logits = in_batches(self.logits, data.images, self._progress) if data else None
        self._record(part, data, logits, calibrate, choose_thresholds)

    def cross_validate(self, data: Dataset, logits: Floats, calibrate: bool) -> None:
        """`measure`, for training images whose logits come from like models that were trained without them."""
        self._record(CROSS_VALIDATION, data, logits, calibrate, True)

    @property
    def is_cross_validated(self) -> bool:
        return CROSS_VALIDATION in self.manifest.metrics

    def _record(
        self, part: str, data: Dataset, logits: Floats | None, calibrate: bool, choose_thresholds: bool
    ) -> None:
        if calibrate and (part == "train" or len(data) < FEWEST_IMAGES):
            wanted = "training" if part == CROSS_VALIDATION else "validation"
            self._say(f"The answers are not calibrated: that needs {FEWEST_IMAGES} {wanted} images.")
            calibrate = False
        if logits is None:
            return
        task = task_of(self.manifest)
        task = task.calibrated(logits, data.labels) if calibrate else task
        task = task.tuned(logits, data.labels) if choose_thresholds else task
        metrics = {"grouped": data.groups is not None, **self.manifest.metrics}
        if not (data.is_multi_label and (data.labels == UNKNOWN).all()):
            metrics[part] = task.measure(logits, data.labels, data.groups).model_dump(mode="json")
        self._update(thresholds=task.thresholds, calibration=task.calibration, metrics=metrics)

    def add_metrics(self, **metrics: Any) -> None:
        self._update(metrics=self.manifest.metrics | metrics)

    def fit_volume_rule(self, data: Dataset, test: Dataset | None = None) -> None:
        """Fit how frames decide a volume, if the data has slices in order. The model must not have trained on them."""
        if (normal := normal_of(self.manifest)) is None or not ordered_stacks(data):
            return
        classifier = Classifier(self._so_far(), "cpu")
        if (rule := fit_rule(labelled_volumes(classifier, data, self._progress), normal)) is None:
            self._say(
                f"No volume rule was fitted: that needs {FEWEST_VOLUMES} validation volumes with disease, which the "
                "model tells from as many without."
            )
            return
        self._update(volume_rule=rule)
        self._say(f"The volume rule was fitted to {rule.volumes} volumes: a run of {rule.run} frames decides.")
        if test and (volumes := labelled_volumes(classifier, test, self._progress)):
            scores = measure_volumes(volumes, normal, rule)
            self.add_metrics(test_volumes=scores.model_dump(mode="json"))
            self._say(f"test, by volume: {scores.in_words()}")

    def fit_novelty(self, data: Dataset, most: int) -> None:
        """Fit the out_of_distribution warning to up to `most` of the images. With too few, there is none."""
        sample, encoder = data.select(np.random.default_rng(0).permutation(len(data))[:most]), self.files[ENCODER]
        first = as_floats(sample.images[:1])
        if tensors := novelty.choose_tensors(encoder, first) if len(sample) >= _FEWEST_FOR_FEATURES else {}:
            graph = Graph(novelty.with_mean_outputs(encoder, tensors))
            rows = in_batches(
                lambda images: novelty.feature_rows(graph.outputs(images)[1:]),
                sample.images,
                self._progress,
                "Profiling",
            )
        else:
            rows = np.array(
                [novelty.statistics(self.manifest.input.to_unit(as_floats(each))) for each in sample.images]
            )
        if fitted := novelty.calibrate(rows, sample.groups):
            self._arrays |= fitted[0].arrays()
            self._update(novelty_threshold=fitted[1], novelty_tensors=tensors)

    def add_references(
        self, data: Dataset | None, count: int, seed: int = 0, keep_patient_pixels: bool = False
    ) -> None:
        """Up to `count` coarse means over one scan of each patient, balanced by class. With no data, flat greys."""
        steps, count = self.manifest.input, self._affordable(count)
        if data is None:
            images = flat_greys(steps.shape, steps.range, count)
        elif keep_patient_pixels:
            images = data.images[data.balanced_rows(count, seed)]
        else:
            rows = data.one_per_group(data.balanced_rows(len(data), seed))[: count * PATIENTS_PER_MEAN]
            images = coarse_means(data.images[rows[np.argsort(data.strata[rows], kind="stable")]], steps.range, count)
        self._arrays["images"] = np.ascontiguousarray(images)
        # Expected gradients needs their scores, and a large network would take seconds over them at every start.
        if self.manifest.lifted:
            self._arrays["scores"] = in_batches(self._encoder, images, silent)
        self._update(references="scans" if data is not None and keep_patient_pixels else "means")

    def add_reference_codes(self, latents: Floats, count: int, seed: int) -> None:
        """Codes to decode. They are drawn from a Gaussian fitted to [N, L] latents, so none is a patient's own."""
        covariance = np.atleast_2d(np.cov(latents, rowvar=False))
        draws = np.random.default_rng(seed).multivariate_normal(
            latents.mean(0), covariance, self._affordable(count), check_valid="ignore"
        )
        self._arrays["codes"] = draws.astype(np.float32)
        self._update(references="decoded")

    def choose_maps(self, data: Dataset) -> None:
        """Choose the main map on images that the model was not trained on. The references must have been added."""
        if len(data) < map_choice.FEWEST_IMAGES:
            self._say(f"The main map was not chosen: that needs {map_choice.FEWEST_IMAGES} validation images.")
            return
        self._update(maps=map_choice.choose_maps(self._so_far(), data, self._device, self._progress))

    def finish(self, credit: str, history: str, data: Dataset | None = None, concepts: int = 0) -> Contents:
        """The manifest and the files, with the card; and with concepts and a baseline, where the data allows them."""
        manifest = Manifest(**dict(self.manifest))  # The updates have not been validated.
        files = self.files | {
            REFERENCES: safetensors.numpy.save(self._arrays),
            CARD: model_card(manifest, credit, history),
        }
        if manifest.maps:
            manifest, files = map_choice.with_choice(manifest, files, manifest.maps)
        if data is None:
            return manifest, files
        try:
            if concepts:
                fitter = ConceptFitter(HeldBundle(Path(), manifest, "", files), data, self._device, self._progress)
                fitter.fit(concepts)
                manifest, files = fitter.contents()
        except (BundleError, DataError) as error:
            self._say(f"No concepts were fitted. {error}")
        try:
            return with_training_baseline(HeldBundle(Path(), manifest, "", files), data, "cpu", self._progress)
        except DataError as error:
            self._say(f"Drift will not be watched. {error}")
            return manifest, files

    def logits(self, images: Floats) -> Floats:
        return self._head(self._encoder(images))

    def _so_far(self) -> HeldBundle:
        return HeldBundle(Path(), self.manifest, "", self.files | {REFERENCES: safetensors.numpy.save(self._arrays)})

    def _affordable(self, references: int) -> int:
        """The explainer holds the references in memory, so a large volume gets few."""
        steps = self.manifest.input
        return (
            min(references, max(2, _REFERENCE_VALUES // math.prod(steps.shape))) if steps.is_volumetric else references
        )

    def _update(self, **fields: Any) -> None:
        self.manifest = self.manifest.model_copy(update=fields)
