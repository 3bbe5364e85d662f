"""The backend that every bundle has: forward passes through its ONNX graphs. Others add to it."""

import copy
from typing import Self

import numpy as np
import torch
from torch import Tensor

from whyserve.core.errors import UnavailableError
from whyserve.core.plan import Plan
from whyserve.core.results import PredictResult, Traversal
from whyserve.core.settings import Device
from whyserve.core.types import Floats
from whyserve.explain.concepts.explainer import ConceptExplainer
from whyserve.explain.differentiable import Differentiable
from whyserve.explain.explicand import Explicand, ReportProgress
from whyserve.explain.readout import Activation
from whyserve.images.prepare import Sample
from whyserve.model.classifier import Classifier
from whyserve.model.nets.device import torch_device
from whyserve.model.nets.features import Tap, as_grid
from whyserve.model.session import Graph

# Activations per pass. A CPU is fastest while they stay near its cache. A GPU wants large batches, and the
# rest of its memory goes to gradients, ONNX Runtime's arena and cuDNN's workspace.
_CPU_CHUNK_BYTES = 24 * 2**20
_GPU_CHUNK_SHARE = 1 / 8
LARGEST_CHUNK = 256
# The activations inside a graph cannot be measured. These are floats per input pixel.
_ASSUMED_ACTIVATIONS = 100
_TAP_TOLERANCE = 1e-3


class Backend:
    """Makes the subjects that methods work on. It changes no state after loading, so threads may share it.

    A subclass overrides the method of each capability that it has. Planning refuses what needs any other.
    """

    concepts: ConceptExplainer | None = None  # Capability.FEATURE_MAP, where the bundle has a dictionary
    tap: Tap | None = None  # Capability.FEATURE_MAP

    def __init__(self, classifier: Classifier, device: Device) -> None:
        self.classifier = classifier
        self.manifest = classifier.bundle.manifest
        self.device = torch_device(device)
        self.chunk = self.chunk_for(4 * _ASSUMED_ACTIVATIONS * self.manifest.input.size**2)
        _keep_freed_memory()

    def chunk_for(self, bytes_per_image: int) -> int:
        room = _CPU_CHUNK_BYTES if self.device.type == "cpu" else torch.cuda.mem_get_info()[0] * _GPU_CHUNK_SHARE
        return min(LARGEST_CHUNK, max(2, int(room // bytes_per_image)))

    def with_smaller_chunks(self) -> Self:
        if self.chunk == 1:
            raise UnavailableError("The GPU's memory is too full for even one image at a time. Retry, or free some.")
        torch.cuda.empty_cache()
        smaller = copy.copy(self)
        smaller.chunk = self.chunk // 2
        return smaller

    def check_tap(self, image: Tensor) -> None:
        """Keep the way onwards from the classifier's taps only if it leads where the whole network does."""
        assert self.tap
        try:
            outputs = self.classifier.encoder.run_with_spare(image.cpu().numpy())
            taps = self.tensors(outputs[-len(self.classifier.taps) :] if self.classifier.taps else [])
            z, features = self.tap.resumed(taps).run(image)
            layer, expected = self.tap.layer, self.tensors(outputs[:1])[0]
            holds = as_grid(features, layer).shape[2:] == (layer.height, layer.width)
            holds = holds and bool((z - expected).abs().max() <= _TAP_TOLERANCE * expected.abs().max())
        except Exception:  # There are no taps, or they do not fit the layer.
            holds = False
        self.tap = self.tap if holds else self.tap._replace(onwards=None)

    def tensors(self, arrays: list[Floats]) -> list[Tensor]:
        return [torch.as_tensor(each, device=self.device) for each in arrays]

    def first_pass(self, scan: Sample) -> tuple[PredictResult, Self, Tensor | None]:
        """The prediction; a backend for this image alone, whose tap starts from that pass; and the concepts' map."""
        predicted, values = self.classifier.predict_tapped(scan)
        if not (self.tap and self.tap.onwards):
            return predicted, self, None
        own, taps, concepts = copy.copy(self), self.tensors(values), self.manifest.concepts
        own.tap = self.tap.resumed(taps)
        return (
            predicted,
            own,
            as_grid(taps[0], concepts.layer) if concepts and concepts.layer == own.tap.layer else None,
        )

    def encode(self, images: Tensor) -> Floats:
        return _run(self.classifier.encoder, images)

    def pixels(
        self, image: Floats, classes: list[int], latents: list[int], plan: Plan, report: ReportProgress
    ) -> Explicand:
        """These classes and latents, as a function of the image."""

        def evaluate(images: Tensor) -> Floats:
            z = self.encode(images)
            return np.concatenate([self.class_outputs(z, plan)[:, classes], z[:, latents]], 1)

        baseline, differentiable = np.full_like(image, plan.baseline), self.differentiable(classes, latents, plan)
        outputs = len(classes) + len(latents)
        return Explicand(image, baseline, outputs, evaluate, self.chunk, differentiable, report, self.device)

    def class_outputs(self, z: Floats, plan: Plan) -> Floats:
        logits = self.classifier.head(z)
        return self.classifier.task.probabilities(logits) if plan.output == "probability" else logits

    def activation(self, plan: Plan) -> Activation | None:
        """What `class_outputs` does to the logits, in PyTorch."""
        return self.classifier.task.torch_probabilities if plan.output == "probability" else None

    def differentiable(self, classes: list[int], latents: list[int], plan: Plan) -> Differentiable | None:
        """Capability.GRADIENTS: the function behind `pixels`, in PyTorch."""
        return None

    def latents(self, z: Floats, plan: Plan, report: ReportProgress) -> Explicand:
        """Capability.LATENTS: every class, as a function of the latent means."""
        raise TypeError("This backend has no latents.")

    def traversals(self, image: Floats, plan: Plan, report: ReportProgress) -> list[Traversal]:
        """Capability.DECODER: the sweep of each of the plan's latents."""
        raise TypeError("This backend has no decoder.")


def _keep_freed_memory() -> None:
    """glibc hands each large tensor back to the system, and the next chunk then waits for fresh pages.

    It keeps up to twice the largest block that it has seen freed, to a limit of 32 MiB. So free one such block.
    """
    np.empty(31 * 2**20, np.uint8)


def _run(graph: Graph, images: Tensor) -> Floats:
    """ONNX Runtime reads the tensor where it lies."""
    images = images.float().contiguous()
    if not graph.binds(images.device.type):
        return graph(images.cpu().numpy())
    if (count := len(images)) < (size := graph.padded(count)):
        images = torch.cat([images, images[: size - count]])
    if images.is_cuda:  # The two libraries queue their work on different streams.
        torch.cuda.current_stream().synchronize()
    return graph.run_bound(images.data_ptr(), tuple(images.shape))[:count]
