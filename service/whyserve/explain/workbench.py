"""A bundle made ready for attribution: its graphs, its networks, its references and its chunk sizes."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from whyserve.errors import UnavailableError
from whyserve.explain.chain import Chain, chain_of
from whyserve.explain.readout import Readout
from whyserve.explain.subject import Differentiable, Subject
from whyserve.explain.transposed import ChainReadout, transposed_kernels
from whyserve.inference import Classifier, Graph, softmax
from whyserve.nets.device import torch_device
from whyserve.nets.loading import load_network, load_references
from whyserve.nets.network import Network
from whyserve.plan import Plan
from whyserve.schema.arrays import Floats
from whyserve.settings import Device

# Activations per pass. A CPU is fastest while they stay near its cache. A GPU wants large batches, and the
# rest of its memory goes to gradients, ONNX Runtime's arena and cuDNN's workspace.
_CPU_CHUNK_BYTES = 24 * 2**20
_GPU_CHUNK_SHARE = 1 / 8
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
    chain: Chain | None
    kernels: list[Tensor]  # the chain's, for its way back


class Workbench:
    """Makes subjects. It changes no state after loading, so threads may share it."""

    def __init__(self, classifier: Classifier, device: Device) -> None:
        self.classifier = classifier
        self.manifest = classifier.bundle.manifest
        self.device = torch_device(device)
        self.weights: Weights | None = None
        _keep_freed_memory()
        if self.manifest.architecture is None:
            self.chunk = self._chunk(4 * _ASSUMED_ACTIVATIONS * self.manifest.input.size**2)
            return
        network = load_network(classifier.bundle, self.device)
        references = load_references(classifier.bundle, network)
        self.chunk = self._chunk(_activation_bytes(network.encoder, references[:1]))
        latents = torch.cat([network.encoder(part) for part in references.split(self.chunk)])
        codes = classifier.bundle.arrays().get("codes")
        training, chain = latents if codes is None else latents.new_tensor(codes), chain_of(network.encoder)
        self.weights = Weights(
            network, references, latents, training, chain, transposed_kernels(chain) if chain else []
        )

    def with_smaller_chunks(self) -> "Workbench":
        if self.chunk == 1:
            raise UnavailableError("The GPU's memory is too full for even one image at a time. Retry, or free some.")
        torch.cuda.empty_cache()
        smaller = copy.copy(self)
        smaller.chunk = self.chunk // 2
        return smaller

    def _chunk(self, bytes_per_image: int) -> int:
        room = _CPU_CHUNK_BYTES if self.device.type == "cpu" else torch.cuda.mem_get_info()[0] * _GPU_CHUNK_SHARE
        return min(_LARGEST_CHUNK, max(2, int(room // bytes_per_image)))

    def pixels(self, image: Floats, classes: list[int], latents: list[int], plan: Plan, report: Report) -> Subject:
        """These classes and latents, as a function of the image."""

        def evaluate(images: Tensor) -> Floats:
            z = _run(self.classifier.encoder, images)
            return np.concatenate([self._class_outputs(z, plan)[:, classes], z[:, latents]], 1)

        differentiable = None
        if weights := self.weights:
            network, probability = weights.network, plan.output == "probability"
            readout = Readout(network.encoder, network.head, classes, latents, probability, self.device.type == "cuda")
            if weights.chain:
                readout = ChainReadout(readout, weights.chain, weights.kernels)
            outputs = readout.from_latents(weights.reference_latents).cpu().numpy()
            differentiable = Differentiable(readout, weights.references, outputs, self.chunk, weights.chain)
        baseline = np.full_like(image, plan.baseline)
        return Subject(image, baseline, evaluate, self.chunk, differentiable, report, self.device)

    def latents(self, z: Floats, plan: Plan, report: Report) -> Subject:
        """Every class, as a function of the latent means. The baseline is the references' mean."""
        if self.weights is None:
            raise TypeError("This bundle has no latents.")
        references, classes = self.weights.reference_latents, list(range(len(self.manifest.labels)))
        readout = Readout(nn.Identity(), self.weights.network.head, classes, [], plan.output == "probability")
        return Subject(
            x=z,
            baseline=references.mean(0).cpu().numpy(),
            evaluate=lambda codes: self._class_outputs(codes.numpy(), plan),
            chunk=_LARGEST_CHUNK,
            differentiable=Differentiable(readout, references, readout(references).cpu().numpy(), _LARGEST_CHUNK),
            report=report,
        )

    def _class_outputs(self, z: Floats, plan: Plan) -> Floats:
        logits = self.classifier.head(z)
        return softmax(logits) if plan.output == "probability" else logits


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
    if images.is_cuda:  # The two libraries queue their work on different streams.
        torch.cuda.current_stream().synchronize()
    return graph.run_bound(images.data_ptr(), tuple(images.shape))


def _activation_bytes(module: nn.Module, image: Tensor) -> int:
    """What the module's layers put out for one image: a bound on what autograd keeps."""
    sizes: list[int] = []
    leaves = [layer for layer in module.modules() if not list(layer.children())]
    hooks = [layer.register_forward_hook(lambda _, __, output: sizes.append(output.nbytes)) for layer in leaves]
    module(image)
    for hook in hooks:
        hook.remove()
    return sum(sizes)
