"""A bundle made ready for attribution: its graphs, its networks, its references and its chunk sizes."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from whyserve.errors import UnavailableError
from whyserve.explain.readout import Readout
from whyserve.explain.subject import Differentiable, Subject
from whyserve.inference import Classifier, softmax
from whyserve.nets.device import torch_device
from whyserve.nets.loading import load_network, load_references
from whyserve.nets.network import Network
from whyserve.plan import Plan
from whyserve.schema.arrays import Floats
from whyserve.settings import Device

# Activations per pass. A CPU is fastest while they stay near its cache; a GPU wants large batches.
_CHUNK_BYTES = {"cpu": 24 * 2**20, "cuda": 2**30}
_LARGEST_CHUNK = 256
# The activations of an imported graph cannot be measured. These are floats per input pixel.
_ASSUMED_ACTIVATIONS = 100

Report = Callable[[int, int], None]


@dataclass(frozen=True)
class Weights:
    """What a bundle has beyond its graphs."""

    network: Network
    references: Tensor  # [R, C, H, W]
    reference_latents: Tensor  # [R, L]
    # [R, L]: those of the images that the references stand for. A decoded image's own lie nearer the middle.
    training_latents: Tensor


class Workbench:
    """Makes subjects. It changes no state after loading, so threads may share it."""

    def __init__(self, classifier: Classifier, device: Device) -> None:
        self.classifier = classifier
        self.manifest = classifier.bundle.manifest
        self.device = torch_device(device)
        self.weights: Weights | None = None
        if self.manifest.architecture is None:
            self.chunk = self._chunk(4 * _ASSUMED_ACTIVATIONS * self.manifest.input.size**2)
            return
        network = load_network(classifier.bundle, self.device)
        references = load_references(classifier.bundle, network)
        self.chunk = self._chunk(_activation_bytes(network.encoder, references[:1]))
        latents = torch.cat([network.encoder(part) for part in references.split(self.chunk)])
        codes = classifier.bundle.arrays().get("codes")
        self.weights = Weights(network, references, latents, latents if codes is None else latents.new_tensor(codes))

    def with_smaller_chunks(self) -> "Workbench":
        if self.chunk == 1:
            raise UnavailableError("The GPU's memory is too full for even one image at a time. Retry, or free some.")
        torch.cuda.empty_cache()
        smaller = copy.copy(self)
        smaller.chunk = self.chunk // 2
        return smaller

    def _chunk(self, bytes_per_image: int) -> int:
        return min(_LARGEST_CHUNK, max(2, _CHUNK_BYTES[self.device.type] // bytes_per_image))

    def pixels(self, image: Floats, classes: list[int], latents: list[int], plan: Plan, report: Report) -> Subject:
        """These classes and latents, as a function of the image."""

        def evaluate(images: Floats) -> Floats:
            z = self.classifier.encoder(images)
            return np.concatenate([self._class_outputs(z, plan)[:, classes], z[:, latents]], 1)

        differentiable = None
        if weights := self.weights:
            network, probability = weights.network, plan.output == "probability"
            readout = Readout(network.encoder, network.head, classes, latents, probability)
            outputs = Readout(nn.Identity(), network.head, classes, latents, probability)(weights.reference_latents)
            differentiable = Differentiable(readout, weights.references, outputs.cpu().numpy(), self.chunk)
        return Subject(image, np.full_like(image, plan.baseline), evaluate, self.chunk, differentiable, report)

    def latents(self, z: Floats, plan: Plan, report: Report) -> Subject:
        """Every class, as a function of the latent means. The baseline is the references' mean."""
        if self.weights is None:
            raise TypeError("This bundle has no latents.")
        references, classes = self.weights.reference_latents, list(range(len(self.manifest.labels)))
        readout = Readout(nn.Identity(), self.weights.network.head, classes, [], plan.output == "probability")
        return Subject(
            x=z,
            baseline=references.mean(0).cpu().numpy(),
            evaluate=lambda codes: self._class_outputs(codes, plan),
            chunk=_LARGEST_CHUNK,
            differentiable=Differentiable(readout, references, readout(references).cpu().numpy(), _LARGEST_CHUNK),
            report=report,
        )

    def _class_outputs(self, z: Floats, plan: Plan) -> Floats:
        logits = self.classifier.head(z)
        return softmax(logits) if plan.output == "probability" else logits


def _activation_bytes(module: nn.Module, image: Tensor) -> int:
    """What the module's layers put out for one image: a bound on what autograd keeps."""
    sizes: list[int] = []
    leaves = [layer for layer in module.modules() if not list(layer.children())]
    hooks = [layer.register_forward_hook(lambda _, __, output: sizes.append(output.nbytes)) for layer in leaves]
    module(image)
    for hook in hooks:
        hook.remove()
    return sum(sizes)
