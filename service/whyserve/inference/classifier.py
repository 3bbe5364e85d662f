"""Predictions from a bundle's two graphs."""

from collections.abc import Callable, Sequence

import numpy as np

from whyserve.bundle.manifest import ENCODER, HEAD, MANIFEST
from whyserve.bundle.reading import Bundle, damaged
from whyserve.imaging.prepare import Scan
from whyserve.inference.novelty import Gaussian, statistics
from whyserve.inference.session import Graph
from whyserve.inference.tasks import task_of
from whyserve.schema.arrays import Floats, Pixels, unit_range
from whyserve.schema.progress import Progress
from whyserve.schema.results import Prediction, PredictResult, ResultWarning
from whyserve.settings import Device

BATCH = 16


class Classifier:
    """A bundle's encoder and head. Safe to call from several threads."""

    def __init__(self, bundle: Bundle, device: Device) -> None:
        self.bundle = bundle
        self.task = task_of(bundle.manifest)
        self.encoder = Graph(bundle.read(ENCODER), device)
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

    def predict(self, scans: Sequence[Scan]) -> list[PredictResult]:
        """One batched pass over the scans."""
        manifest = self.bundle.manifest
        latents = self.encoder(unit_range(np.stack([scan.pixels for scan in scans])))
        results = []
        for scan, latent, logits in zip(scans, latents, self.head(latents), strict=True):
            index, found = int(self.task.label(logits)), self.task.findings(logits)
            prediction = Prediction(
                label=manifest.labels[index],
                index=index,
                probabilities=dict(zip(manifest.labels, self.task.probabilities(logits).tolist(), strict=True)),
                logits=logits.tolist(),
                latent=latent.tolist() if manifest.latents else [],
                latent_names=[each.name for each in manifest.latents],
                findings=None if found is None else [manifest.labels[each] for each in found],
                thresholds=dict(zip(manifest.labels, manifest.thresholds, strict=False)) or None,
            )
            warnings = [*scan.warnings, *self._novelty(scan)]
            results.append(
                PredictResult(model=self.bundle.id, prediction=prediction, warnings=warnings, geometry=scan.geometry)
            )
        return results

    def _novelty(self, scan: Scan) -> list[ResultWarning]:
        threshold = self.bundle.manifest.novelty_threshold
        if self._training is None or threshold is None:
            return []
        distance = float(self._training.distance(statistics(scan.pixels)))
        if distance <= threshold:
            return []
        message = (
            f"This image is unlike the model's training data (distance {distance:.1f}, threshold "
            f"{threshold:.1f}). Do not rely on the prediction."
        )
        return [ResultWarning(code="out_of_distribution", message=message)]


def in_batches(logits: Callable[[Floats], Floats], images: Pixels, progress: Progress) -> Floats:
    """The logits of a whole data set's [N, C, H, W] images."""
    answers = []
    for start in range(0, len(images), BATCH):
        answers.append(logits(unit_range(images[start : start + BATCH])))
        progress("Classifying", min(start + BATCH, len(images)), len(images))
    return np.concatenate(answers)
