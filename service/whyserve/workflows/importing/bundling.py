"""An imported classifier, as a bundle."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from whyserve._version import __version__
from whyserve.core.errors import ConfigurationError, quoted
from whyserve.core.settings import read_settings
from whyserve.core.types import Floats, Progress, silent
from whyserve.datasets.dataset import Dataset
from whyserve.images.preprocessing.pictures import ResizePicture
from whyserve.model.bundle.card import escape
from whyserve.model.bundle.manifest import ENCODER, HEAD, Manifest, MethodDefaults, occlusion_defaults
from whyserve.model.session import Graph
from whyserve.model.tasks import TASKS, task_of
from whyserve.model.tasks.multi_label import MultiLabel
from whyserve.workflows.builder import BundleBuilder
from whyserve.workflows.concepts.fitter import Contents
from whyserve.workflows.importing.agreement import labelled_as
from whyserve.workflows.importing.settings import Imported, ImportSettings

# Imported networks are large, so their defaults ask for fewer passes than a recipe's.
_SAMPLES = 50
_WINDOWS_ACROSS = 7
_MEANS = 10
_BASELINE = 0.5  # of the way through the input's range
_CHECKED_IMAGES = 500


def summary(imported: Imported) -> list[str]:
    """How the source was read."""
    last, seen = imported.preprocessing.steps[-1], ""
    if isinstance(last, ResizePicture):
        seen = f", from {f'the central {last.crop.fraction:.3g}' if last.crop else 'the whole image'} by {last.filter}"
    details = ", ".join(f"{key} {value}" for key, value in imported.details.items())
    kind = f"{TASKS[imported.task].noun} ({imported.task})"
    lines = [f"{imported.classes} {kind}, input {imported.preprocessing.in_words()}{seen}, {details}"]
    if imported.task == "single_label" and imported.details.get("output_kind") != "probabilities":
        lines.append("Its probabilities will sum to 1. If an image can have several findings, pass --task multi_label.")
    if imported.task != "regression" and imported.details.get("output_kind") != "probabilities":
        lines += ["If its one score is a quantity, pass --task regression."] * (
            imported.single_score or imported.classes == 1
        )
    return [*lines, *imported.notes]


def labels_of(imported: Imported) -> tuple[str, ...]:
    labels = imported.names
    if len(labels) != imported.classes:
        noun = TASKS[imported.task].noun
        raise ConfigurationError(f"The model has {imported.classes} {noun}, but {len(labels)} labels were given.")
    if wrong := [label for label, count in Counter(labels).items() if count > 1 or not label]:
        raise ConfigurationError(f"The label {quoted(wrong[0])} is empty or stands twice. Give each class its own.")
    return labels


def logits_of(imported: Imported) -> Callable[[Floats], Floats]:
    """The model's inputs to [N, classes]."""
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
) -> Contents:
    """`data`, images like those that the classifier was trained on, gives references, thresholds and concepts."""
    labels, steps, thresholds = labels_of(imported), imported.preprocessing, settings.thresholds
    if thresholds and len(thresholds) not in (1, len(labels)):
        raise ConfigurationError(f"There are {len(thresholds)} thresholds for {len(labels)} findings.")
    given = thresholds * (len(labels) // len(thresholds)) if thresholds else ()
    has_gradients, window = bool(imported.architecture or imported.lifted), max(2, min(steps.size) // _WINDOWS_ACROSS)
    occlusion = (
        occlusion_defaults(steps.size) if steps.is_volumetric else occlusion_defaults(steps.size, window, window // 2)
    )
    draft = Manifest(
        name=name,
        labels=labels,
        task=imported.task,
        thresholds=MultiLabel(labels, given).thresholds if imported.task == "multi_label" else (),
        single_score=imported.single_score,
        input=steps,
        architecture=imported.architecture,
        lifted=imported.lifted,
        feature_layer=imported.feature_layer,
        earlier_layers=imported.earlier_layers,
        references="means" if has_gradients else None,
        defaults=MethodDefaults(
            samples=_SAMPLES,
            baseline=steps.from_unit(_BASELINE),
            occlusion_baseline=steps.from_unit(_BASELINE),
            **occlusion,
        ),
        origin={"whyserve": __version__, "imported": origin, **imported.details},
    )
    builder = BundleBuilder(draft, imported.files, read_settings().device, progress, say)
    history = f"Imported from {escape(origin)}. Its authors' licence and limits apply."
    if data is None:
        history += " No images were given, so it never warns of unfamiliar ones"
        history += ", and its references are flat greys." if has_gradients else "."
    else:
        builder.fit_novelty(data, _CHECKED_IMAGES)
        _fit_to(data, builder, not given, settings.calibrate, say)
    if has_gradients:
        builder.add_references(
            data, _SAMPLES if settings.keep_patient_pixels else _MEANS, 0, settings.keep_patient_pixels
        )
    if data is not None and settings.choose_maps:
        builder.choose_maps(_held_out(data)[1])
    if chosen := builder.manifest.thresholds:
        say(f"Thresholds: {', '.join(f'{a} {b:.3g}' for a, b in zip(labels[:30], chosen, strict=False))}.")
    return builder.finish("", history, data, settings.concepts)


def _held_out(data: Dataset) -> tuple[str, Dataset]:
    """The part to fit to, and its images."""
    if data.parts is None:
        return "validation", data
    return ("validation", data.select(data.parts == "validation")) if "validation" in data.parts else ("train", data)


def _fit_to(data: Dataset, builder: BundleBuilder, tune: bool, calibrate: bool, say: Callable[[str], None]) -> None:
    """Thresholds that the user gave are for the model's own probabilities, so without `tune` both stay."""
    if (labelled := labelled_as(data, builder.manifest.labels)) is None:
        say("The data does not have two of the model's classes, so the model was neither checked nor calibrated.")
        return
    if len(labelled) < len(data):
        say(
            f"{len(data) - len(labelled)} images are of classes that the model lacks, and do not count in its accuracy."
        )
    part, data = _held_out(labelled)
    every = data
    if not (tune and builder.manifest.thresholds):
        data = data.select(np.random.default_rng(0).permutation(len(data))[:_CHECKED_IMAGES])
    builder.measure(part, data, calibrate and tune, tune)
    if builder.manifest.calibration:
        say(f"Calibrated on {len(data)} images. If the model was trained on those, it stays too sure: use others.")
        builder.fit_volume_rule(every)
    if measured := builder.manifest.metrics.get(part):
        say(f"On the data: {task_of(builder.manifest).measured_in_words(measured)[0]}.")
