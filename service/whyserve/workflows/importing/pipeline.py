"""An import from start to end, for `whyserve import` and `whyserve.from_torch` alike."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from whyserve.core.errors import ConfigurationError, DataError
from whyserve.core.types import Floats, Progress, as_floats, silent
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.reading import DatasetLocation, read_dataset, summary
from whyserve.datasets.stack import ImageStack
from whyserve.model.bundle.reading import Bundle
from whyserve.model.bundle.writing import bundle_name, check_destination, write_bundle
from whyserve.workflows.importing import bundling
from whyserve.workflows.importing.conventions import checked_convention
from whyserve.workflows.importing.probes import probe_images
from whyserve.workflows.importing.scaling import usual_choices
from whyserve.workflows.importing.settings import Imported, ImportSettings

# In logits, from black to white to the test patterns. A trained network's differ by 1 or more.
_LEAST_VARIATION = 0.03
_SAMPLED_IMAGES = 8


def import_classifier(
    read: Callable[[ImportSettings], Imported],
    origin: str,
    arguments: Mapping[str, Any],
    say: Callable[[str], None],
    progress: Progress = silent,
) -> Bundle:
    """`arguments` are the flags, by name. `read` reads the source, and does so again if the data shows its scaling."""
    settings, out, overwrite = ImportSettings.parse(**arguments), Path(arguments["out"]), arguments["overwrite"]
    name = bundle_name(out, arguments["name"])
    check_destination(out, overwrite)
    imported, data = read(settings), None
    bundling.labels_of(imported)
    if settings.window:  # Unless the source or the user says more, the network takes the window's values as they are.
        imported = replace(imported, knows_scaling=True)
    if arguments["data"] is not None:
        steps, source = imported.preprocessing, DatasetLocation.from_flags(arguments, imported.task)
        for line in summary(data := read_dataset(source, ImageStack(steps), progress=progress)):
            say(line)
        data = _without_test_part(data, say)
        if settings.preprocess is not None:  # Steps that keep the file's units leave the range to the data.
            imported = replace(imported, preprocessing=settings.preprocessing(steps.size, steps.channels, data.images))
    logits = bundling.logits_of(imported)
    scaling, labels, note = checked_convention(imported, logits, data, settings.unchecked, progress)
    if scaling != imported.scaling:
        imported = read(settings.model_copy(update=scaling._asdict()))
        logits = bundling.logits_of(imported)
    imported = replace(imported, labels=labels)
    if not settings.unchecked:
        _check_variation(imported, logits, data)
    say("\n".join([*filter(None, [note]), *bundling.summary(imported)]))
    return write_bundle(out, *bundling.package(imported, origin, name, settings, data, say, progress), overwrite)


def _without_test_part(data: Dataset, say: Callable[[str], None]) -> Dataset:
    """Nothing in the bundle may come from the images that it will be judged on."""
    if data.parts is None or "test" not in data.parts:
        return data
    if (is_test := data.parts == "test").all():
        raise DataError("--data has only a test part, which an import leaves unseen. Give it other images.")
    say(f"The {is_test.sum()} images of the test part stay unseen.")
    return data.select(~is_test)


def _check_variation(imported: Imported, logits: Callable[[Floats], Floats], data: Dataset | None) -> None:
    probes = probe_images(imported.preprocessing)
    images = [probes, *(np.full_like(probes[:1], end) for end in imported.preprocessing.range)]
    images += [] if data is None else [as_floats(data.images[data.balanced_rows(_SAMPLED_IMAGES, 0)])]
    found = logits(np.concatenate(images))
    if imported.task == "single_label":  # What all classes share changes no probability.
        found = found - found.mean(1, keepdims=True)
    unit = np.abs(found).max() / 100 if imported.task == "regression" else 1  # A value may be in any units.
    if (variation := np.ptp(found, axis=0).max()) <= _LEAST_VARIATION * unit:
        raise ConfigurationError(
            f"The model's scores hardly vary: its outputs differ by {variation:.2g} at most between black, white and "
            f"other images. It may be untrained, or want a wider range of values than {imported.scaling.flags} gives "
            f"it. To import it as it is, pass --unchecked. {usual_choices(len(imported.scaling.mean))}"
        )
