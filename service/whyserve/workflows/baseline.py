"""Fitting a bundle's baseline for drift: to the scans that it was built from, or to a site's own."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal

import numpy as np
import onnx
import safetensors.numpy

from whyserve.core.errors import DataError
from whyserve.core.results import Geometry, Size
from whyserve.core.settings import Device
from whyserve.core.types import Progress, as_floats
from whyserve.datasets.dataset import Dataset
from whyserve.images.sample import Sample
from whyserve.model.bundle.manifest import BASELINE, CONCEPTS, ENCODER, Baseline
from whyserve.model.bundle.operations import feature_tensor, with_outputs
from whyserve.model.bundle.reading import Bundle
from whyserve.model.classifier import batch_size
from whyserve.model.drift import ranking
from whyserve.model.drift.probe import Probe
from whyserve.model.drift.window import FEWEST_SCANS
from whyserve.model.session import Graph
from whyserve.workflows.concepts.fitter import Contents

MOST_SCANS = 2000
FEWEST_PATIENTS = 10
_RUN = 40  # neighbouring scans, which stand for a patient where those are not known
_LEAST_SAMPLE, _MOST_MULTIPLY_ADDS = 300, 10**12  # A large network takes a smaller sample of its training data.


def with_training_baseline(bundle: Bundle, data: Dataset, device: Device, progress: Progress) -> Contents:
    """The bundle's contents, with a baseline from a sample of the data outside its test part."""
    rows = np.arange(len(data)) if data.parts is None else np.flatnonzero(data.parts != "test")
    affordable = _MOST_MULTIPLY_ADDS // (bundle.manifest.multiply_adds or _MOST_MULTIPLY_ADDS)
    rows = np.sort(np.random.default_rng(0).permutation(rows)[: min(MOST_SCANS, max(_LEAST_SAMPLE, affordable))])
    size = Size.of(bundle.manifest.input.size)
    unplaced = Geometry(original=size, model=size, orientation=1, model_to_original=[])

    def samples() -> Iterator[tuple[Sample, str]]:
        for done, (row, patient) in enumerate(zip(rows, patients, strict=True), 1):
            yield Sample(as_floats(data.images[row]), unplaced), patient
            progress("Taking the baseline", done, len(rows))

    _require_scans(len(rows))
    if (count := len(set(patients := data.patients[rows].tolist()))) < FEWEST_PATIENTS:
        raise DataError(f"A baseline for drift needs scans of {FEWEST_PATIENTS} patients, and there are {count}.")
    return with_baseline(bundle, samples(), "training", device)


def with_baseline(
    bundle: Bundle, samples: Iterable[tuple[Sample, str]], source: Literal["training", "site"], device: Device
) -> Contents:
    """Each sample comes with its patient, or a folder that stands for one. With under ten, those are not known."""
    probe, left = Probe(bundle, device, tensor := _concept_tensor(bundle)), iter(samples)
    measurements, patients = [], []
    while batch := list(islice(left, batch_size(bundle.manifest.input.shape))):
        measurements += [measurement for _, measurement in probe([sample for sample, _ in batch])]
        patients += [patient for _, patient in batch]
    _require_scans(count := len(measurements))
    groups = np.unique(patients, return_inverse=True)[1]
    if groups.max() + 1 < FEWEST_PATIENTS:
        groups = np.arange(count) // min(_RUN, count // FEWEST_PATIENTS)
    signals, arrays = ranking.fit(measurements, groups)
    baseline = Baseline(source=source, scans=count, concept_tensor=tensor, signals=tuple(signals))
    files = bundle.contents() | {BASELINE: safetensors.numpy.save(arrays)}
    return bundle.manifest.model_copy(update={"baseline": baseline}), files


def _require_scans(count: int) -> None:
    if count < FEWEST_SCANS:
        raise DataError(f"A baseline for drift needs {FEWEST_SCANS} scans, and there are {count}.")


def _concept_tensor(bundle: Bundle) -> str | None:
    """The encoder's tensor that the concepts read, if its graph has that layer."""
    if (concepts := bundle.manifest.concepts) is None:
        return None
    if bundle.manifest.lifted:
        return concepts.layer.name
    name = feature_tensor(onnx.load_from_string(encoder := bundle.read(ENCODER)).graph)
    found = Graph(with_outputs(encoder, [name])).outputs(np.zeros((1, *bundle.manifest.input.shape), np.float32))[-1]
    channels = safetensors.numpy.load(bundle.read(CONCEPTS))["projection"].shape[1]
    return name if found.size == channels * math.prod(concepts.layer.grid) else None
