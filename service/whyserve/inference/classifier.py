"""Predictions from a bundle's two graphs."""

from collections.abc import Sequence

import numpy as np

from whyserve.bundle.manifest import ENCODER, HEAD, MANIFEST
from whyserve.bundle.reading import Bundle, damaged
from whyserve.imaging.prepare import Scan
from whyserve.inference.novelty import Gaussian, statistics
from whyserve.inference.session import Graph
from whyserve.inference.tasks import SINGLE_LABEL, Task
from whyserve.schema.arrays import Floats, unit_range
from whyserve.schema.results import Prediction, PredictResult, ResultWarning
from whyserve.settings import Device


class Classifier:
    """A bundle's encoder and head. Safe to call from several threads."""

    def __init__(self, bundle: Bundle, device: Device) -> None:
        self.bundle = bundle
        self.task: Task = SINGLE_LABEL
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
            index = int(self.task.label(logits))
            prediction = Prediction(
                label=manifest.labels[index],
                index=index,
                probabilities=dict(zip(manifest.labels, self.task.probabilities(logits).tolist(), strict=True)),
                logits=logits.tolist(),
                latent=latent.tolist() if manifest.latents else [],
                latent_names=[each.name for each in manifest.latents],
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
