"""The Python interface: `whyserve.from_torch`."""

import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from whyserve.api.model import Model
from whyserve.core.errors import ConfigurationError
from whyserve.core.settings import read_settings
from whyserve.core.storage.scratch import scratch
from whyserve.core.types import TaskName
from whyserve.images.preprocessing.pictures import Filter
from whyserve.model.bundle.card import PATIENT_PIXELS_NOTICE
from whyserve.model.bundle.manifest import DEFAULT_CONCEPTS
from whyserve.workflows.importing.module import import_module
from whyserve.workflows.importing.pipeline import import_classifier

if TYPE_CHECKING:
    from torch import nn

Numbers = float | Sequence[float]


def from_torch(
    module: "nn.Module",
    *,
    size: int | Sequence[int],
    channels: int | Sequence[str],
    labels: Sequence[str],
    window: tuple[float, float] | None = None,
    preprocess: Any = None,
    neighbours: int = 1,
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
    choose_maps: bool = True,
    concepts: int = DEFAULT_CONCEPTS,
    output_kind: Literal["logits", "probabilities"] | None = None,
    unchecked: bool = False,
    keep_patient_pixels: bool = False,
    bgr: bool = False,
    csv: str | os.PathLike[str] | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    skip_unreadable: bool = False,
    overwrite: bool = False,
) -> Model:
    """A model from a module that maps [N, channels, *size] to class scores or values. It is left as it was.

    `size` has two axes or three, and `channels` may be the names of sequences.
    It gets what `preprocess` gives: MONAI's transforms, as a `Compose`, a list or a JSON file. Or else it gets
    (pixel in [0, 1] - mean) / std, where `window` fixes which real values are 0 and 1. With `out`, the bundle is
    written to that folder; without, it lasts as long as the model. All arguments are the flags of `whyserve import`.
    """
    if isinstance(labels, str):
        raise ConfigurationError("labels is a list, with a name for each of the module's scores.")
    arguments = {**locals(), "labels": [str(label) for label in labels]}
    say = partial(print, file=sys.stderr)
    with ExitStack() as stack:  # A model holds its bundle in memory, so a scratch folder can go at once.
        arguments["out"] = out or stack.enter_context(scratch("whyserve-")) / "model"
        bundle = import_classifier(partial(import_module, module), type(module).__name__, arguments, say)
        if bundle.manifest.maps:
            say(bundle.manifest.maps.in_words())
        if bundle.manifest.concepts:
            say(bundle.manifest.concepts.verdict())
        if bundle.manifest.holds_patient_pixels:
            say(PATIENT_PIXELS_NOTICE)
        return Model(bundle, read_settings())
