"""A bundle's weights and references, in PyTorch."""

from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from whyserve.core.errors import BadOptionError
from whyserve.core.types import as_floats
from whyserve.model.bundle.manifest import ENCODER, HEAD, MANIFEST, WEIGHTS, Manifest
from whyserve.model.bundle.reading import Bundle, damaged
from whyserve.model.nets.features import Halves, cut_lifted, cut_stage, last_stage
from whyserve.model.nets.lifted import LiftedGraph
from whyserve.model.nets.network import BuiltInNetwork


class LiftedNetwork(NamedTuple):
    encoder: LiftedGraph
    head: LiftedGraph


def load_lifted(bundle: Bundle, device: torch.device) -> LiftedNetwork:
    return LiftedNetwork(*(LiftedGraph(bundle.read(filename)).to(device) for filename in (ENCODER, HEAD)))


def load_network(bundle: Bundle, device: torch.device) -> BuiltInNetwork:
    """The networks, frozen and in evaluation mode."""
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


def halves_of(network: BuiltInNetwork | LiftedNetwork, manifest: Manifest, device: torch.device) -> Halves:
    """Cut at the layer of the bundle's concepts, or else at its feature layer."""
    layer = manifest.concepts.layer if manifest.concepts else manifest.feature_layer
    if not isinstance(network, LiftedNetwork):
        return cut_stage(network.encoder, network.head, layer or last_stage(network.encoder, manifest.input))
    if layer is None:
        raise TypeError("This graph has no feature map.")
    return cut_lifted(*network, layer, torch.zeros(1, *manifest.input.shape, device=device))


def load_references(bundle: Bundle, network: BuiltInNetwork | LiftedNetwork, device: torch.device) -> Tensor:
    """[R, C, H, W] in [0, 1], on the network's device."""
    arrays = bundle.arrays()
    if isinstance(network, LiftedNetwork) or network.decoder is None or bundle.manifest.references != "decoded":
        return torch.from_numpy(as_floats(arrays["images"])).to(device)
    codes = torch.tensor(arrays["codes"], device=device)
    return torch.cat([network.decoder(part) for part in codes.split(16)]).contiguous()
