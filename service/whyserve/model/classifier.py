"""Predictions from a bundle's two graphs."""

from collections.abc import Callable, Sequence

import numpy as np

from whyserve.core.results import Prediction, PredictResult, ResultWarning
from whyserve.core.settings import Device
from whyserve.core.types import Floats, Pixels, Progress, as_floats
from whyserve.images.prepare import Sample
from whyserve.model.bundle.manifest import ENCODER, HEAD, MANIFEST
from whyserve.model.bundle.reading import Bundle, damaged
from whyserve.model.features import feature_rows, with_mean_outputs
from whyserve.model.novelty import Gaussian, statistics
from whyserve.model.session import Graph
from whyserve.model.taps import with_taps
from whyserve.model.tasks import task_of

BATCH = 16
# ONNX Runtime keeps the memory of its largest pass, and on a CPU a larger one than this is no faster.
_CPU_PASS = 4
_CLASSES_NAMED = 6


class Classifier:
    """A bundle's encoder and head. Safe to call from several threads."""

    def __init__(self, bundle: Bundle, device: Device, tapped: bool = False) -> None:
        """With `tapped`, it can give its feature map along with a prediction."""
        self.bundle = bundle
        self.task = task_of(bundle.manifest)
        encoder = with_mean_outputs(bundle.read(ENCODER), bundle.manifest.novelty_tensors)
        encoder, self.taps = with_taps(encoder, bundle.manifest) if tapped else (encoder, [])
        self.encoder = Graph(encoder, device, spare=len(self.taps), spin=tapped)
        self.head = Graph(bundle.read(HEAD), device)
        self.device = self.encoder.device
        manifest = bundle.manifest
        self._training = None if manifest.novelty_threshold is None else Gaussian.from_arrays(bundle.arrays())
        # This also warms the sessions up.
        if self.encoder.input_shape != manifest.input.shape:
            raise damaged(bundle.folder, MANIFEST, f"gives an input size that {ENCODER} does not take")
        if self.logits(np.zeros((1, *manifest.input.shape), np.float32)).shape != (1, len(manifest.labels)):
            raise damaged(bundle.folder, MANIFEST, f"does not list one label for each output of {HEAD}")

    def logits(self, images: Floats) -> Floats:
        """[N, C, H, W] in [0, 1] to [N, classes]."""
        return self.head(self.encoder(images))

    def predict(self, scans: Sequence[Sample]) -> list[PredictResult]:
        """One batched pass over the scans."""
        return self._results(scans, *self.encode(np.stack([scan.pixels for scan in scans])))

    def predict_tapped(self, scan: Sample) -> tuple[PredictResult, list[Floats]]:
        """And the values of `taps`, from the same pass."""
        if not self.taps:
            return self.predict([scan])[0], []
        outputs, count = self.encoder.run_with_spare(as_floats(scan.pixels[None])), len(self.taps)
        return self._results([scan], outputs[0], self._distances(scan.pixels[None], outputs[1:-count]))[0], outputs[
            -count:
        ]

    def _results(self, scans: Sequence[Sample], latents: Floats, distances: Floats) -> list[PredictResult]:
        manifest, results = self.bundle.manifest, []
        for scan, latent, logits, distance in zip(scans, latents, self.head(latents), distances, strict=True):
            index, found = int(self.task.label(logits)), self.task.findings(logits)
            possible = self.task.prediction_set(logits)
            prediction = Prediction(
                label=manifest.labels[index],
                index=index,
                probabilities=dict(zip(manifest.labels, self.task.probabilities(logits).tolist(), strict=True)),
                logits=logits.tolist(),
                latent=latent.tolist() if manifest.latents else [],
                latent_names=[each.name for each in manifest.latents],
                prediction_set=None if possible is None else [manifest.labels[each] for each in possible],
                findings=None if found is None else [manifest.labels[each] for each in found],
                thresholds=dict(zip(manifest.labels, manifest.thresholds, strict=False)) or None,
            )
            warnings = [*scan.warnings, *self._novelty(distance), *_uncertainty(prediction.prediction_set)]
            results.append(
                PredictResult(
                    model=self.bundle.id,
                    prediction=prediction,
                    warnings=warnings,
                    geometry=scan.geometry,
                    frame_count=scan.frames if scan.frames > 1 else None,
                )
            )
        return results

    def encode(self, images: Pixels) -> tuple[Floats, Floats]:
        """The encoder's outputs, and [N] distances from the training images: 0 where there is no threshold."""
        latents, *means = self.encoder.outputs(as_floats(images), _CPU_PASS if self.device == "cpu" else None)
        return latents, self._distances(images, means)

    def _distances(self, images: Pixels, means: list[Floats]) -> Floats:
        if self._training is None:
            return np.zeros(len(images))
        has_features = bool(self.bundle.manifest.novelty_tensors)
        rows = feature_rows(means) if has_features else np.array([statistics(image) for image in images])
        return self._training.distance(rows)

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


def in_batches(
    function: Callable[[Floats], Floats], images: Pixels, progress: Progress, stage: str = "Classifying"
) -> Floats:
    """The function, usually the logits, of a whole data set's [N, C, H, W] images."""
    answers = []
    for start in range(0, len(images), BATCH):
        answers.append(function(as_floats(images[start : start + BATCH])))
        progress(stage, min(start + BATCH, len(images)), len(images))
    return np.concatenate(answers)
