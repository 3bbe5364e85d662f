"""The Python interface: `whyserve.from_torch`."""

import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from whyserve.api.model import Model
from whyserve.core.errors import ConfigurationError
from whyserve.core.settings import read_settings
from whyserve.core.storage.scratch import scratch
from whyserve.core.types import TaskName
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.reading import DatasetLocation, read_dataset
from whyserve.datasets.stack import ImageStack
from whyserve.images.input_spec import Filter
from whyserve.model.bundle.card import PATIENT_PIXELS_NOTICE
from whyserve.model.bundle.manifest import DEFAULT_CONCEPTS
from whyserve.model.bundle.writing import bundle_name, check_destination, write_bundle
from whyserve.workflows.importing.module import import_module
from whyserve.workflows.importing.pipeline import import_classifier
from whyserve.workflows.importing.settings import Imported, ImportSettings

if TYPE_CHECKING:
    from torch import nn

Numbers = float | Sequence[float]


def from_torch(
    module: "nn.Module",
    *,
    size: int,
    channels: int,
    labels: Sequence[str],
    mean: Numbers | None = None,
    std: Numbers | None = None,
    data: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    name: str | None = None,
    task: TaskName | None = None,
    thresholds: Numbers | None = None,
    crop: float | None = None,
    resize: Filter | None = None,
    layer: str | None = None,
    calibrate: bool = True,
    concepts: int = DEFAULT_CONCEPTS,
    output_kind: Literal["logits", "probabilities"] | None = None,
    unchecked: bool = False,
    keep_patient_pixels: bool = False,
    overwrite: bool = False,
) -> Model:
    """A model from a module that maps [N, channels, size, size] to class scores.

    The module gets (pixel in [0, 1] - mean) / std, and is left as it was. Give `mean` and `std`, or labelled `data`
    that shows them. With `out`, the bundle is written to that folder; without, it lasts as long as the model. The
    other arguments are the flags of `whyserve import`.
    """
    if isinstance(labels, str):
        raise ConfigurationError("labels is a list, with a name for each of the module's scores.")
    settings = ImportSettings.parse(
        labels=[str(label) for label in labels],
        task=task,
        thresholds=thresholds,
        size=size,
        channels=channels,
        crop=crop,
        resize=resize,
        mean=mean,
        std=std,
        layer=layer,
        calibrate=calibrate,
        concepts=concepts,
        output_kind=output_kind,
        unchecked=unchecked,
        keep_patient_pixels=keep_patient_pixels,
    )
    name, say = bundle_name(Path(out or "model"), name or (None if out else "model")), partial(print, file=sys.stderr)
    if out:
        check_destination(Path(out), overwrite)

    def read_data(imported: Imported) -> Dataset:
        images = read_dataset(
            DatasetLocation(Path(data or ""), task=imported.task), ImageStack.for_input(imported.spec)
        )
        for note in images.notes:
            say(note)
        return images

    read, origin = partial(import_module, module), type(module).__name__
    contents = import_classifier(read, None if data is None else read_data, settings, origin, name, say)
    if contents[0].concepts:
        say(contents[0].concepts.verdict())
    if contents[0].holds_patient_pixels:
        say(PATIENT_PIXELS_NOTICE)
    with ExitStack() as stack:  # A model holds its bundle in memory, so a scratch folder can go at once.
        folder = Path(out or stack.enter_context(scratch("whyserve-")) / "bundle")
        return Model(write_bundle(folder, *contents, overwrite), read_settings())
