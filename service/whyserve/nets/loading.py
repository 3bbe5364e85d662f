"""A bundle's weights and references, in PyTorch."""

from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from whyserve.bundle.manifest import ENCODER, HEAD, MANIFEST, WEIGHTS
from whyserve.bundle.reading import Bundle, damaged
from whyserve.errors import BadOptionError
from whyserve.nets.lifted import LiftedGraph
from whyserve.nets.network import Network
from whyserve.schema.arrays import unit_range


class LiftedNetwork(NamedTuple):
    encoder: LiftedGraph
    head: LiftedGraph


def load_lifted(bundle: Bundle, device: torch.device) -> LiftedNetwork:
    return LiftedNetwork(*(LiftedGraph(bundle.read(filename)).to(device) for filename in (ENCODER, HEAD)))


def load_network(bundle: Bundle, device: torch.device) -> Network:
    """The networks, frozen and in evaluation mode."""
    manifest = bundle.manifest
    if manifest.architecture is None:
        raise BadOptionError(f"{manifest.name} is an ONNX graph that was not lifted, so it has no PyTorch modules.")
    with torch.random.fork_rng(devices=[]):  # Initial weights must not use up the caller's random numbers.
        network = Network(manifest.architecture, manifest.input, len(manifest.labels))
    try:
        network.load_state_dict(safetensors.torch.load(bundle.read(WEIGHTS)))
    except RuntimeError:
        raise damaged(bundle.folder, MANIFEST, f"describes other networks than {WEIGHTS} holds") from None
    network.place(device)
    return network.eval().requires_grad_(False)


def load_references(bundle: Bundle, network: Network | LiftedNetwork, device: torch.device) -> Tensor:
    """[R, C, H, W] in [0, 1], on the network's device."""
    arrays = bundle.arrays()
    if isinstance(network, LiftedNetwork) or network.decoder is None or bundle.manifest.references == "images":
        return torch.from_numpy(unit_range(arrays["images"])).to(device)
    codes = torch.tensor(arrays["codes"], device=device)
    return torch.cat([network.decoder(part) for part in codes.split(16)]).contiguous()
