"""The Python interface: `whyserve.from_torch`."""

import os
import sys
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from whyserve.bundle.manifest import DEFAULT_CONCEPTS
from whyserve.bundle.writing import bundle_name, check_destination, write_bundle
from whyserve.data.reading import Source, read_dataset
from whyserve.data.stack import ImageStack
from whyserve.errors import ConfigurationError
from whyserve.imaging.input_spec import Filter
from whyserve.importing import bundling
from whyserve.importing.module import import_module
from whyserve.importing.settings import ImportSettings
from whyserve.model import Model
from whyserve.schema.names import TaskName
from whyserve.settings import read_settings
from whyserve.storage.scratch import scratch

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
    overwrite: bool = False,
) -> Model:
    """A model from a module that maps [N, channels, size, size] to class scores.

    The module gets (pixel in [0, 1] - mean) / std, and is left as it was. With `out`, the bundle is written to that
    folder; without, it lasts as long as the model. The other arguments are the flags of `whyserve import`.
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
    )
    name, say = bundle_name(Path(out or "model"), name or (None if out else "model")), partial(print, file=sys.stderr)
    if out:
        check_destination(Path(out), overwrite)
    imported, images = import_module(module, settings), None
    bundling.labels_of(imported)
    say("\n".join(bundling.summary(imported)))
    if data is not None:
        images = read_dataset(Source(Path(data), task=imported.task), ImageStack.for_input(imported.spec))
        for note in images.notes:
            say(note)
    contents = bundling.package(imported, type(module).__name__, name, settings, images, say)
    with ExitStack() as stack:
        folder = Path(out or stack.enter_context(scratch("whyserve-")) / "bundle")
        bundle = write_bundle(folder, *contents, overwrite)
        weakref.finalize(bundle, stack.pop_all().close)
    if bundle.manifest.concepts:
        say(bundle.manifest.concepts.verdict())
    return Model(bundle, read_settings())
