"""ResNet weights to a bundle's files."""

import contextlib
import json
from typing import Any

import torch
from torch import Tensor

from whyserve.bundle.architecture import Architecture
from whyserve.errors import ConfigurationError
from whyserve.imaging.prepare import InputSpec
from whyserve.importing.settings import Imported, ImportSettings, per_channel
from whyserve.nets.network import Network
from whyserve.nets.pretrained import IMAGENET_MEAN, IMAGENET_STD, hub_file, is_hub_name, load_backbone, read_weights
from whyserve.training.export import export

_USUAL_SIZE = 224


def import_weights(source: str, settings: ImportSettings) -> Imported:
    if settings.bgr or settings.output_name or settings.output_kind:
        raise ConfigurationError("--bgr, --output-name and --output-kind are for ONNX files only.")
    weights, config = read_weights(source), _hub_config(source)
    published = config.get("pretrained_cfg", {})
    is_grey = "conv1.weight" in weights and weights["conv1.weight"].shape[1] == 1
    if is_grey and not ((settings.mean or published.get("mean")) and (settings.std or published.get("std"))):
        raise ConfigurationError(
            "These weights take one channel, so ImageNet's scaling cannot apply. Pass --mean and --std."
        )
    channels = 1 if is_grey else 3
    mean = per_channel(settings.mean or tuple(published.get("mean", IMAGENET_MEAN)), channels, "--mean")
    std = per_channel(settings.std or tuple(published.get("std", IMAGENET_STD)), channels, "--std")
    spec = InputSpec(
        size=settings.size or published.get("input_size", [_USUAL_SIZE])[-1],
        channels=1 if is_grey else settings.channels or 3,
    )
    depth = "resnet50" if "layer1.0.conv3.weight" in weights else "resnet18"
    architecture = Architecture(encoder=depth, latents=0, hidden=(), head=())
    head = _classifier(weights, source)
    network = Network(architecture, spec, len(head["0.bias"]))
    load_backbone(network.encoder.backbone, weights, source)
    if head["0.weight"].shape[1] != network.encoder.outputs:
        raise ConfigurationError(
            f"The fc layer in {source} does not take a {depth}'s {network.encoder.outputs} features."
        )
    network.head.load_state_dict(head)
    network.encoder.normalise.set(mean, std)
    files = export(network, torch.rand(17, *spec.shape, generator=torch.Generator().manual_seed(0)))
    labels = config.get("label_names")
    details: dict[str, object] = {"network": depth, "mean": mean, "std": std}
    return Imported(
        spec, architecture, len(head["0.bias"]), files, details, labels if isinstance(labels, list) else None
    )


def _hub_config(source: str) -> dict[str, Any]:
    """timm's config.json, where the source is a hub name that has one."""
    if is_hub_name(source):
        with contextlib.suppress(ConfigurationError, ValueError):
            return json.loads(hub_file(source, "config.json").read_bytes())
    return {}


def _classifier(weights: dict[str, Tensor], source: str) -> dict[str, Tensor]:
    """The one linear layer under `fc`, as the head's state."""
    names = [name for name in weights if name.startswith("fc.") and name.endswith("weight")]
    if len(names) != 1 or weights[names[0]].ndim != 2:
        raise ConfigurationError(
            f"{source} has {len(names)} layers under fc, and a classifier here has one linear layer. "
            "Export a network with another head to ONNX."
        )
    weight = weights[names[0]]
    bias = weights.get(names[0].removesuffix("weight") + "bias", torch.zeros(len(weight)))
    if len(weight) == 1:  # sigmoid(z) is the second entry of softmax([0, z]).
        weight, bias = (torch.cat([torch.zeros_like(part), part]) for part in (weight, bias))
    return {"0.weight": weight, "0.bias": bias}
