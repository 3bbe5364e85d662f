"""A bundle in PyTorch: its modules, and the `Network` that explains with them."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from whyserve.core.errors import BadOptionError, ConfigurationError
from whyserve.core.settings import Device
from whyserve.core.types import as_floats
from whyserve.model.bundle.manifest import ENCODER, HEAD, MANIFEST, WEIGHTS, Capability, Manifest
from whyserve.model.bundle.reading import Bundle, damaged
from whyserve.model.classifier import Classifier, batch_size
from whyserve.model.concepts import load_concepts
from whyserve.model.engines.cnn import Chain, chain_of
from whyserve.model.nets.built_in import BuiltInNetwork, Encoder
from whyserve.model.nets.cut import as_grid, cut_built_in, cut_lifted, last_stage, with_crossing_outputs
from whyserve.model.nets.device import torch_device
from whyserve.model.nets.lifted import LiftedGraph, LiftedSession
from whyserve.model.network import LARGEST_CHUNK, Network
from whyserve.model.novelty import with_mean_outputs
from whyserve.model.session import Graph
from whyserve.model.tasks import task_of

logger = logging.getLogger("whyserve")

# Activations per pass. A CPU is fastest while they stay near its cache. A GPU wants large batches, and the
# rest of its memory goes to gradients and cuDNN's workspace.
_CPU_CHUNK_BYTES = 24 * 2**20
_LARGE_PASS_BYTES = 2**28  # An input whose activations take this much, as a volume's do, goes through alone.
_GPU_CHUNK_SHARE = 1 / 8
_BLACK_BOX_GPU_CHUNK_BYTES = 2**30  # Asking PyTorch for the free memory would start a second allocator.
_ASSUMED_ACTIVATIONS = 100  # floats per input pixel, in a black box, where they cannot be measured
# Of the largest score. The import has checked more closely; this is for another version of PyTorch, or a GPU.
_LIFTING_TOLERANCE = 0.02
_RESUMING_TOLERANCE = 1e-3


def load_network(bundle: Bundle, wanted: Device) -> Network:
    manifest = bundle.manifest
    # glibc hands each large tensor back to the system, and the next chunk then waits for fresh pages. It keeps up to
    # twice the largest block that it has seen freed, to a limit of 32 MiB. So allocate one such block, and free it.
    np.empty(31 * 2**20, np.uint8)
    if Capability.GRADIENTS not in manifest.capabilities:
        classifier = Classifier(bundle, wanted)
        room: float = _CPU_CHUNK_BYTES if classifier.device == "cpu" else _BLACK_BOX_GPU_CHUNK_BYTES
        chunk = _chunk(4 * _ASSUMED_ACTIVATIONS * math.prod(manifest.input.size), room)
        return Network(classifier.task, torch.device("cpu"), chunk, classifier, runs_forward_in_pytorch=False)
    device, graph = torch_device(wanted), with_mean_outputs(bundle.read(ENCODER), manifest.novelty_tensors)
    if is_gpu := device.type == "cuda":
        crossing: list[str] = []
        classifier = Classifier(bundle, wanted, LiftedSession(graph, device), LiftedSession(bundle.read(HEAD), device))
    else:
        graph, crossing = with_crossing_outputs(graph, manifest)
        classifier = Classifier(bundle, "cpu", Graph(graph, optional_outputs=len(crossing), spin=True))
    network = load_modules(bundle, device, crossing)
    assert network.encoder
    assert network.references is not None
    image, room = (
        network.references[:1],
        torch.cuda.mem_get_info()[0] * _GPU_CHUNK_SHARE if is_gpu else _CPU_CHUNK_BYTES,
    )
    chunk = _chunk(_activation_bytes(network.encoder, image), room)
    if isinstance(network.encoder, LiftedGraph):
        latents = _checked_scores(bundle, network, classifier)
    else:
        latents = torch.cat([network.encoder(part) for part in network.references.split(chunk)])
    network = replace(
        network,
        chunk=chunk,
        classifier=classifier,
        runs_forward_in_pytorch=is_gpu,
        reference_latents=latents,
        chain=_chain(network.encoder, manifest),
    )
    return _resuming(network, len(crossing)) if crossing else network


def load_modules(bundle: Bundle, device: torch.device, crossing: Sequence[str] = ()) -> Network:
    """Only the PyTorch side: the frozen modules, the references, the cut and the concepts."""
    manifest, arrays, decoder, cut = bundle.manifest, bundle.arrays(), None, None
    layer = manifest.concepts.layer if manifest.concepts else manifest.feature_layer
    encoder: nn.Module
    head: nn.Module
    if manifest.lifted:
        encoder, head = lifted = [LiftedGraph(bundle.read(filename)).to(device) for filename in (ENCODER, HEAD)]
        image = torch.zeros(1, *manifest.input.shape, device=device)
        if layer:
            layers = [layer, *manifest.earlier_layers]
            cut = cut_lifted(lifted[0], lifted[1], layers, image, list(crossing), manifest.patch_shares)
    else:
        built = load_built_in(bundle, device)
        encoder, head, decoder = built.encoder, built.head, built.decoder
        cut = cut_built_in(built.encoder, head, layer or last_stage(built.encoder, manifest.input), manifest.input)
    codes = torch.tensor(arrays["codes"], device=device) if "codes" in arrays else None
    if decoder and codes is not None:
        references = torch.cat([decoder(part) for part in codes.split(batch_size(manifest.input.shape))]).contiguous()
    else:
        references = torch.tensor(as_floats(arrays["images"]), device=device)
    concepts = load_concepts(bundle, device) if manifest.concepts else None
    network = Network(task_of(manifest), device, 1, encoder=encoder, head=head, decoder=decoder)
    return replace(network, references=references, reference_codes=codes, cut=cut, concepts=concepts)


def load_built_in(bundle: Bundle, device: torch.device) -> BuiltInNetwork:
    manifest = bundle.manifest
    if manifest.architecture is None:
        raise BadOptionError(f"{manifest.name} is an ONNX graph that was not lifted, so it has no PyTorch modules.")
    with torch.random.fork_rng(devices=[]):  # Initial weights must not use up the caller's random numbers.
        network = BuiltInNetwork(manifest.architecture, manifest.input, len(manifest.labels))
    if manifest.decoder_withheld:
        network.decoder = None
    try:
        network.load_state_dict(safetensors.torch.load(bundle.read(WEIGHTS)))
    except RuntimeError:
        raise damaged(bundle.folder, MANIFEST, f"describes other networks than {WEIGHTS} holds") from None
    network.place(device)
    return network.eval().requires_grad_(False)


def _checked_scores(bundle: Bundle, network: Network, classifier: Classifier) -> Tensor:
    """A lifted graph's outputs for the references, as ONNX Runtime gave them at its import."""
    assert network.encoder
    assert network.references is not None
    if (stored := bundle.arrays().get("scores")) is None:  # A migration has made new references.
        stored = classifier.encoder(network.references.cpu().numpy())
    with torch.no_grad():
        error = (network.encoder(network.references[:1])[0] - (scores := network.tensor(stored))[0]).abs().max()
    if not error <= _LIFTING_TOLERANCE * scores.abs().max().clamp(min=1):
        raise ConfigurationError(
            f"{bundle.manifest.name} gives other scores in PyTorch than when it was imported, so its gradients "
            "would be wrong. Try the versions of torch and onnx2fx in constraints.txt."
        )
    return scores


def _chain(encoder: nn.Module, manifest: Manifest) -> Chain | None:
    chain = chain_of(encoder) if isinstance(encoder, Encoder) and not manifest.input.is_volumetric else None
    if chain and len(set(manifest.input.size)) > 1:
        _log_fall_back(manifest, "autograd", "the CNN's own engines take only square images")
        return None
    return chain


def _resuming(network: Network, count: int) -> Network:
    """Resume from the prediction's own feature map only if that reproduces the full network's output."""
    assert network.cut
    assert network.classifier
    assert network.references is not None
    graph = network.classifier.encoder
    assert isinstance(graph, Graph)
    outputs = list(map(network.tensor, graph.run_whole(network.references[:1].numpy())))
    try:
        fits = as_grid(outputs[-count], network.cut.layer).shape[2:] == network.cut.layer.grid
        difference = (network.cut.resume(*outputs[-count:]) - outputs[0]).abs().max()
        if fits and difference <= _RESUMING_TOLERANCE * outputs[0].abs().max():
            return replace(network, crossing=count)
        cause = "its graph's feature map is another layer's"
    except (RuntimeError, LookupError, ValueError, TypeError) as error:
        cause = f"its graph's feature map does not fit the layer ({type(error).__name__})"
    _log_fall_back(network.classifier.bundle.manifest, "a second pass for Grad-CAM and concepts", cause)
    return network


def _log_fall_back(manifest: Manifest, slower: str, cause: str) -> None:
    logger.info(f"{manifest.name} falls back to {slower}, because {cause}.")


def _chunk(bytes_per_image: int, room: float) -> int:
    fewest = 2 if bytes_per_image < _LARGE_PASS_BYTES else 1
    return min(LARGEST_CHUNK, max(fewest, int(room // bytes_per_image)))


def _activation_bytes(encoder: nn.Module, image: Tensor) -> int:
    """What the layers put out for one image: a bound on what autograd keeps."""
    if isinstance(encoder, LiftedGraph):
        with torch.enable_grad():
            return sum(
                each.nbytes for each in encoder.trace(image.clone().requires_grad_()).values() if each.requires_grad
            )
    sizes: list[int] = []
    leaves = [layer for layer in encoder.modules() if not list(layer.children())]
    hooks = [layer.register_forward_hook(lambda _, __, output: sizes.append(output.nbytes)) for layer in leaves]
    encoder(image)
    for hook in hooks:
        hook.remove()
    return sum(sizes)
