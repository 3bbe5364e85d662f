"""An imported classifier, as a bundle."""

from collections import Counter
from pathlib import Path

import numpy as np
import safetensors.numpy

from whyserve._version import __version__
from whyserve.bundle.manifest import CARD, REFERENCES, Manifest, MethodDefaults, occlusion_defaults
from whyserve.data.dataset import Dataset
from whyserve.errors import ConfigurationError, DataError, quoted
from whyserve.importing.graph import import_graph
from whyserve.importing.settings import Imported, ImportSettings
from whyserve.importing.weights import import_weights
from whyserve.nets.pretrained import is_hub_name
from whyserve.storage.text import read_text
from whyserve.training.card import escape, model_card
from whyserve.training.pipeline import calibrate_novelty

# Imported networks are large, so their defaults ask for fewer passes than a recipe's.
_SAMPLES = 50
_WINDOWS_ACROSS = 7
_FLAT_REFERENCES = 10
_BASELINE = 0.5


def read_classifier(source: str, settings: ImportSettings) -> Imported:
    """An .onnx file, a ResNet's weights file, or a hub name."""
    if source.lower().endswith(".onnx"):
        return import_graph(Path(source), settings)
    return import_weights(source, settings)


def read_labels(text: str) -> list[str]:
    """Names with commas between them, or a file with one on each line."""
    if "," not in text and not Path(text).is_file():
        raise ConfigurationError(f"There is no labels file {text}. Give a file, or names with commas between them.")
    is_file = len(text) <= 255 and Path(text).is_file()
    names = read_text(Path(text), DataError).strip().splitlines() if is_file else text.split(",")
    return [name.strip() for name in names]


def package(
    imported: Imported, source: str, name: str, labels: list[str] | None, data: Dataset | None
) -> tuple[Manifest, dict[str, bytes]]:
    """`data`, images like those that the classifier was trained on, gives references and the novelty threshold."""
    labels = labels or imported.labels or [str(index) for index in range(imported.classes)]
    if len(labels) != imported.classes:
        raise ConfigurationError(f"The classifier has {imported.classes} classes, but {len(labels)} labels were given.")
    if wrong := [label for label, count in Counter(labels).items() if count > 1 or not label]:
        raise ConfigurationError(f"The label {quoted(wrong[0])} is empty or stands twice. Give each class its own.")
    spec, has_gradients = imported.spec, imported.architecture is not None
    arrays, threshold = ({}, None) if data is None else calibrate_novelty(data)
    if has_gradients and data is not None:
        arrays["images"] = data.images[data.balanced_rows(_SAMPLES, 0)]
    elif has_gradients:
        levels = np.linspace(0, 255, _FLAT_REFERENCES).round().astype(np.uint8)
        arrays["images"] = np.stack([np.full(spec.shape, level) for level in levels])
    window = max(2, spec.size // _WINDOWS_ACROSS)
    origin = source if is_hub_name(source) else Path(source).name
    manifest = Manifest(
        name=name,
        labels=labels,
        input=spec,
        architecture=imported.architecture,
        references="images" if has_gradients else None,
        defaults=MethodDefaults(
            samples=_SAMPLES,
            baseline=_BASELINE,
            occlusion_baseline=_BASELINE,
            **occlusion_defaults(spec.size, window, window // 2),
        ),
        novelty_threshold=threshold,
        origin={"whyserve": __version__, "imported": origin, **imported.details},
    )
    history = f"Imported from {escape(origin)}. Its authors' licence and limits apply."
    if data is None:
        history += " No images were given, so it never warns of unfamiliar ones"
        history += ", and its references are flat greys." if has_gradients else "."
    files = {REFERENCES: safetensors.numpy.save(arrays), CARD: model_card(manifest, "", history)}
    return manifest, {**imported.files, **files}
