"""An imported classifier, as a bundle."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors.numpy

from whyserve._version import __version__
from whyserve.core.errors import ConfigurationError, quoted
from whyserve.core.settings import read_settings
from whyserve.core.types import Floats, Progress, silent
from whyserve.datasets.dataset import Dataset
from whyserve.model.bundle.card import escape, model_card
from whyserve.model.bundle.manifest import (
    CARD,
    ENCODER,
    HEAD,
    REFERENCES,
    Manifest,
    MethodDefaults,
    References,
    occlusion_defaults,
)
from whyserve.model.bundle.references import flat_greys
from whyserve.model.classifier import in_batches
from whyserve.model.metrics.calibration import FEWEST_IMAGES
from whyserve.model.session import Graph
from whyserve.model.tasks import MultiLabel, SingleLabel, Task
from whyserve.workflows.importing.agreement import labelled_as
from whyserve.workflows.importing.settings import Imported, ImportSettings
from whyserve.workflows.training.concepts import add_concepts
from whyserve.workflows.training.novelty import fit_novelty
from whyserve.workflows.training.references import reference_images

# Imported networks are large, so their defaults ask for fewer passes than a recipe's.
_SAMPLES = 50
_WINDOWS_ACROSS = 7
_MEANS = 10
_BASELINE = 0.5
_CHECKED_IMAGES = 500


def summary(imported: Imported) -> list[str]:
    """How the source was read."""
    spec = imported.spec
    seen = f"the central {spec.crop.fraction:.3g}" if spec.crop else "the whole image"
    details = ", ".join(f"{key} {value}" for key, value in imported.details.items())
    kind = "findings (multi_label)" if imported.task == "multi_label" else "classes (single_label)"
    shape = " x ".join(map(str, spec.shape))
    lines = [f"{imported.classes} {kind}, input {shape} from {seen} by {spec.resize}, {details}"]
    if imported.task == "single_label" and imported.details.get("output_kind") != "probabilities":
        lines.append("Its probabilities will sum to 1. If an image can have several findings, pass --task multi_label.")
    return [*lines, *imported.notes]


def labels_of(imported: Imported) -> tuple[str, ...]:
    labels = imported.labels or tuple(map(str, range(imported.classes)))
    if len(labels) != imported.classes:
        raise ConfigurationError(f"The classifier has {imported.classes} classes, but {len(labels)} labels were given.")
    if wrong := [label for label, count in Counter(labels).items() if count > 1 or not label]:
        raise ConfigurationError(f"The label {quoted(wrong[0])} is empty or stands twice. Give each class its own.")
    return labels


def logits_of(imported: Imported) -> Callable[[Floats], Floats]:
    """[N, C, H, W] in [0, 1] to [N, classes]."""
    encoder, head = Graph(imported.files[ENCODER]), Graph(imported.files[HEAD])
    return lambda images: head(encoder(images))


def package(
    imported: Imported,
    origin: str,
    name: str,
    settings: ImportSettings,
    data: Dataset | None,
    say: Callable[[str], None],
    progress: Progress = silent,
) -> tuple[Manifest, dict[str, bytes]]:
    """`data`, images like those that the classifier was trained on, gives references, thresholds and concepts."""
    labels, spec, thresholds = labels_of(imported), imported.spec, settings.thresholds
    if thresholds and len(thresholds) not in (1, len(labels)):
        raise ConfigurationError(f"There are {len(thresholds)} thresholds for {len(labels)} findings.")
    given = thresholds * (len(labels) // len(thresholds)) if thresholds else ()
    is_multi_label = imported.task == "multi_label"
    task: Task = MultiLabel(labels, given) if is_multi_label else SingleLabel(single_score=imported.single_score)
    has_gradients = bool(imported.architecture or imported.lifted)
    arrays, novelty, tensors = fit_novelty(imported.files[ENCODER], data, _CHECKED_IMAGES, progress)
    metrics: dict[str, Any] = {}
    if data is not None:
        task, metrics = _fitted_to(data, imported, task, not given, settings.calibrate, say, progress)
    references: References | None = None
    if has_gradients and data is not None:
        references = "scans" if settings.keep_patient_pixels else "means"
        count = _SAMPLES if settings.keep_patient_pixels else _MEANS
        arrays["images"] = reference_images(data, count, 0, settings.keep_patient_pixels)
    elif has_gradients:
        references, arrays["images"] = "means", flat_greys(spec.shape)
    if imported.lifted:  # Expected gradients needs them, and a large network would take seconds at every start.
        arrays["scores"] = in_batches(Graph(imported.files[ENCODER]), arrays["images"], silent)
    if task.thresholds:
        say(f"Thresholds: {', '.join(f'{a} {b:.3g}' for a, b in zip(labels[:30], task.thresholds, strict=False))}.")
    window = max(2, spec.size // _WINDOWS_ACROSS)
    manifest = Manifest(
        name=name,
        labels=labels,
        task=task.name,
        thresholds=task.thresholds,
        single_score=imported.single_score,
        calibration=task.calibration,
        input=spec,
        architecture=imported.architecture,
        lifted=imported.lifted,
        feature_layer=imported.feature_layer,
        references=references,
        defaults=MethodDefaults(
            samples=_SAMPLES,
            baseline=_BASELINE,
            occlusion_baseline=_BASELINE,
            **occlusion_defaults(spec.size, window, window // 2),
        ),
        novelty_threshold=novelty,
        novelty_tensors=tensors,
        metrics=metrics,
        origin={"whyserve": __version__, "imported": origin, **imported.details},
    )
    history = f"Imported from {escape(origin)}. Its authors' licence and limits apply."
    if data is None:
        history += " No images were given, so it never warns of unfamiliar ones"
        history += ", and its references are flat greys." if has_gradients else "."
    files = {REFERENCES: safetensors.numpy.save(arrays), CARD: model_card(manifest, "", history)}
    contents = manifest, {**imported.files, **files}
    if data is None:
        return contents
    return add_concepts(contents, data, settings.concepts, read_settings().device, progress, say)


def _fitted_to(
    data: Dataset,
    imported: Imported,
    task: Task,
    tune: bool,
    calibrate: bool,
    say: Callable[[str], None],
    progress: Progress,
) -> tuple[Task, dict[str, Any]]:
    """The task, calibrated and with any thresholds chosen; and the accuracy, as a manifest's metrics.

    Thresholds that the user gave are for the model's own probabilities, so without `tune` those stay.
    """
    if (labelled := labelled_as(data, labels_of(imported))) is None:
        say("The data does not have two of the model's classes, so the model was neither checked nor calibrated.")
        return task, {}
    if len(labelled) < len(data):
        say(
            f"{len(data) - len(labelled)} images are of classes that the model lacks, and do not count in its accuracy."
        )
    data = labelled
    is_held_out = data.parts is None or "validation" in data.parts
    if data.parts is not None and is_held_out:
        data = data.select(data.parts == "validation")
    if not (tune and task.thresholds):
        data = data.select(np.random.default_rng(0).permutation(len(data))[:_CHECKED_IMAGES])
    logits = in_batches(logits_of(imported), data.images, progress)
    if calibrate and tune and is_held_out and len(data) >= FEWEST_IMAGES:
        task = task.calibrated(logits, data.labels)
        say(f"Calibrated on {len(data)} images. If the model was trained on those, it stays too sure: use others.")
    elif calibrate and tune:
        say(f"The probabilities are not calibrated: that needs {FEWEST_IMAGES} validation images.")
    task = task.tuned(logits, data.labels) if tune else task
    accuracy = task.measure(logits, data.labels, data.groups)
    say(f"Balanced accuracy on {len(data)} of the images: {accuracy.balanced_accuracy:.3f}.")
    part = "validation" if is_held_out else "train"
    return task, {"grouped": data.groups is not None, part: accuracy.model_dump(mode="json")}
