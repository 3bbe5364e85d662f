"""Predictions from a bundle's two graphs."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from whyserve.core.results import Prediction, PredictResult, ResultWarning
from whyserve.core.settings import Device
from whyserve.core.types import Floats, Progress, Rows, as_floats
from whyserve.images.sample import Sample
from whyserve.model.bundle.manifest import ENCODER, HEAD, MANIFEST
from whyserve.model.bundle.reading import Bundle, damaged
from whyserve.model.novelty import Gaussian, feature_rows, statistics, with_mean_outputs
from whyserve.model.session import Graph
from whyserve.model.tasks import task_of

_BATCH = 16
_BATCH_VALUES = 2**22  # Volumes go in smaller batches, so that memory does not grow with their voxels.
# ONNX Runtime keeps the memory of its largest pass, and on a CPU a larger one than this is no faster.
_CPU_PASS, _GPU_PASS = 4, 256
_CLASSES_NAMED = 6


class Runnable(Protocol):
    """An ONNX graph that is ready to run."""

    device: str
    input_shape: tuple[int, ...]

    def __call__(self, batch: Floats, /) -> Floats: ...

    def outputs(self, batch: Floats, most: int | None = None) -> list[Floats]: ...


class Classifier:
    """A bundle's encoder and head. Safe to call from several threads."""

    def __init__(
        self, bundle: Bundle, device: Device, encoder: Runnable | None = None, head: Runnable | None = None
    ) -> None:
        """`Network` opens the two graphs in its own way, and passes them."""
        self.bundle, manifest = bundle, bundle.manifest
        self.task, self._id = task_of(manifest), bundle.id
        self.encoder = encoder or Graph(with_mean_outputs(bundle.read(ENCODER), manifest.novelty_tensors), device)
        self.head = head or Graph(bundle.read(HEAD), device)
        self.device = self.encoder.device
        self._pass = batch_size(manifest.input.shape, _CPU_PASS if self.device == "cpu" else _GPU_PASS)
        self._training = None if manifest.novelty_threshold is None else Gaussian.from_arrays(bundle.arrays())
        if self.encoder.input_shape != manifest.input.shape:
            raise damaged(bundle.folder, MANIFEST, f"gives an input size that {ENCODER} does not take")
        # This pass also warms the sessions up.
        if self.logits(np.zeros((1, *manifest.input.shape), np.float32)).shape != (1, len(manifest.labels)):
            raise damaged(bundle.folder, MANIFEST, f"does not list one label for each output of {HEAD}")

    def logits(self, images: Floats) -> Floats:
        """[N, C, *space] to [N, classes]."""
        return self.head(self.encoder(images))

    def predict(self, samples: Sequence[Sample], outputs: list[Floats] | None = None) -> list[PredictResult]:
        """One batched pass, unless the encoder's `outputs` for these samples are known."""
        return self._results(samples, *self.encode(np.stack([each.values for each in samples]), outputs))

    def _results(self, samples: Sequence[Sample], latents: Floats, distances: Floats) -> list[PredictResult]:
        manifest, results = self.bundle.manifest, []
        for sample, latent, logits, distance in zip(samples, latents, self.head(latents), distances, strict=True):
            prediction = Prediction(
                **self.task.answer(manifest.labels, logits),
                logits=logits.tolist(),
                latent=latent.tolist() if manifest.latents else [],
                latent_names=[each.name for each in manifest.latents],
            )
            warnings = [*sample.warnings, *self._novelty(distance), *_uncertainty(prediction.prediction_set)]
            results.append(
                PredictResult(
                    model=self._id,
                    prediction=prediction,
                    warnings=warnings,
                    geometry=sample.geometry,
                    frame_count=sample.frames if sample.frames > 1 else None,
                )
            )
        return results

    def outputs(self, images: Floats) -> list[Floats]:
        """All of the encoder's, in passes of a size that suits the device."""
        return self.encoder.outputs(images, self._pass)

    def encode(self, images: Floats, outputs: list[Floats] | None = None) -> tuple[Floats, Floats]:
        """The encoder's outputs, and [N] distances from the training images: 0 where there is no threshold."""
        latents, *means = outputs or self.outputs(images)
        if self._training is None:
            return latents, np.zeros(len(images))
        to_unit = self.bundle.manifest.input.to_unit
        rows = feature_rows(means) if means else np.array([statistics(to_unit(image)) for image in images])
        return latents, self._training.distance(rows)

    def _novelty(self, distance: float) -> list[ResultWarning]:
        threshold = self.bundle.manifest.novelty_threshold
        if threshold is None or distance <= threshold:
            return []
        message = (
            f"This image is unlike the model's training data (distance {distance:.1f}, threshold "
            f"{threshold:.1f}). Do not rely on the prediction."
        )
        return [ResultWarning(code="out_of_distribution", message=message)]


def _uncertainty(possible: list[str] | None) -> list[ResultWarning]:
    """A model that is right more often than its sets promise shows its doubt by an empty set."""
    if possible is None or len(possible) == 1:
        return []
    more = ", ..." if len(possible) > _CLASSES_NAMED else ""
    cause = (
        f"it could be any of {', '.join(possible[:_CLASSES_NAMED])}{more}" if possible else "no class is likely enough"
    )
    return [ResultWarning(code="uncertain", message=f"The model is unsure of this image: {cause}.")]


def batch_size(shape: Sequence[int], most: int = _BATCH) -> int:
    """How many inputs of [C, *space] to take at once."""
    return most if len(shape) == 3 else max(1, min(most, _BATCH_VALUES * most // _BATCH // math.prod(shape)))


def in_batches(
    function: Callable[[Floats], Floats], images: Rows, progress: Progress, stage: str = "Classifying"
) -> Floats:
    """The function, usually the logits, of a whole data set's stored images."""
    answers, step = [], batch_size(images.shape[1:])
    for start in range(0, len(images), step):
        answers.append(function(as_floats(images[start : start + step])))
        progress(stage, min(start + step, len(images)), len(images))
    return np.concatenate(answers)
