"""Finding a lifted graph's spatial feature map, and its layout."""

import math
import re
from collections.abc import Iterator
from typing import Any

import torch
from onnx import NodeProto
from torch import Tensor

from whyserve.core.results import Size
from whyserve.images.preprocessing import spelt
from whyserve.model.bundle.manifest import FeatureLayer
from whyserve.model.nets.cut import as_grid, earlier_layers
from whyserve.workflows.importing.adapter import PREFIX
from whyserve.workflows.importing.rewriting import VIEWS, WEIGHTED, inputs_of
from whyserve.workflows.importing.settings import unknown_layer

# These belong to the pooling, not to the features. Pow begins a generalised mean.
_POOLING = {"MaxPool", "AveragePool", "Pad", "Slice", "Gather", "Pow"}
_ON_GRIDS = {"Conv", "ConvTranspose", "MaxPool", "AveragePool", "Resize"}
# Where no join shows them, as after a stage that pools its patches: none, a class token, and a distillation token too.
_USUAL_OTHER_TOKENS = (0, 1, 2)


def find_feature_layer(
    nodes: list[NodeProto], tensors: dict[str, Tensor], output: str, size: tuple[int, ...], wanted: str | None
) -> tuple[list[FeatureLayer], str]:
    """The layer and some before it, and a line for the user. `tensors` is a pass with gradients."""
    varying = [node for node in nodes if node.output[0] in tensors and tensors[node.output[0]].requires_grad]
    own = [node for node in varying if not node.output[0].startswith(PREFIX) or node.name]
    layers = _feature_maps(own, tensors, output, size)
    spatial = [node for node in own if node.output[0] in layers]
    first = next((at for at, node in enumerate(own) if node.op_type in WEIGHTED), len(own))
    learnt, cuts = {node.output[0] for node in own[first:]}, set(_cuts(varying))
    usual = [node for node in spatial if node.output[0] in learnt & cuts and node.op_type not in VIEWS | _POOLING]
    if wanted is None:
        # A transformer block's first normalisation tames the few background tokens whose values dwarf the others'.
        last = [node.output[0] for node in usual[-1:] if layers[node.output[0]].layout == "tokens"]
        chosen = usual + [node for node in spatial if node.op_type == "LayerNormalization" and node.input[0] in last]
    else:
        # The last of a module's nodes is its output. If that is no feature map, an earlier one must not stand in.
        named = [node for node in own if wanted in (node.name, node.output[0])]
        named = named or [node for node in own if f"{_module(node)}.".startswith(f"{wanted.removeprefix('module.')}.")]
        if not (chosen := [node for node in named[-1:] if node.output[0] in layers]):
            raise unknown_layer(wanted, [_module(node) or node.output[0] for node in usual or spatial])
    if not chosen:
        return [], "No spatial feature map was found for Grad-CAM and concepts. Name one with --layer."
    layer, module = layers[chosen[-1].output[0]], _module(chosen[-1])
    order = [node.output[0] for node in own]
    before = [layers[node.output[0]] for node in usual if order.index(node.output[0]) < order.index(layer.name)]
    return [layer, *earlier_layers(layer, before)], describe_layer(
        layer, f"{module} (the tensor {layer.name})" if module else layer.name
    )


def describe_layer(layer: FeatureLayer, title: str) -> str:
    return f"Feature layer for Grad-CAM and concepts: {title}, {spelt(layer.grid)}. --layer chooses another."


def _feature_maps(
    nodes: list[NodeProto], tensors: dict[str, Tensor], output: str, size: tuple[int, ...]
) -> dict[str, FeatureLayer]:
    """The tensors that lie on a grid, and whose grid the scores depend on.

    A transformer that reads its class token has no use for the patches that its last block puts out.
    """
    scores = tensors[output]
    patches = _patch_tokens([tensors[node.output[0]] for node in nodes if node.op_type == "Concat"])
    grids = _PictureGrids(size) if len(size) == 2 else _VolumeGrids(size, nodes, tensors)
    shaped = (_on_grid(node, tensors[node.output[0]].shape, len(scores), grids, patches) for node in nodes)
    layers = [layer for layer in shaped if layer]
    if not layers:
        return {}
    mixed = (scores * torch.randn(scores.shape, generator=torch.Generator().manual_seed(0))).sum()
    gradients = torch.autograd.grad(mixed, [tensors[layer.name] for layer in layers], materialize_grads=True)
    return {layer.name: layer for layer, each in zip(layers, gradients, strict=True) if as_grid(each, layer).any()}


def _patch_tokens(joined: list[Tensor]) -> dict[int, range]:
    """By the length of a sequence of tokens, the places of its patches.

    Class tokens and registers are learnt, so where they join the patches, they are the same for two images.
    """
    found: dict[int, range] = {}
    for tokens in (each for each in joined if each.ndim == 3 and len(each) > 1):
        places = (tokens[0] != tokens[1]).any(1).nonzero().flatten().tolist()
        if places and len(places) == places[-1] + 1 - places[0] < tokens.shape[1]:
            found.setdefault(tokens.shape[1], range(places[0], places[-1] + 1))
    return found


class _PictureGrids:
    """The grids that a picture's feature maps can have: those of its own aspect ratio."""

    axes = 2

    def __init__(self, size: tuple[int, ...]) -> None:
        self._aspect = size[0] / size[1]

    def fit(self, grid: tuple[int, ...]) -> bool:
        """Each halving may round a side."""
        (height, width), aspect = grid, self._aspect
        return height == width if aspect == 1 else abs(height - aspect * width) <= 1 + aspect

    def of_patches(self, count: int) -> tuple[int, ...] | None:
        height = max(1, round(math.sqrt(count * self._aspect)))
        return (height, count // height) if count % height == 0 and self.fit((height, count // height)) else None


class _VolumeGrids:
    """A 3-D network may halve its axes at different times, so its grids are those that its own operators work on."""

    axes = 3

    def __init__(self, size: tuple[int, ...], nodes: list[NodeProto], tensors: dict[str, Tensor]) -> None:
        shapes = [(node.op_type, tuple(tensors[node.output[0]].shape)) for node in nodes]
        self._seen = [shape[2:] for kind, shape in shapes if len(shape) == 5 and kind in _ON_GRIDS]
        self._seen += [shape[1:4] for kind, shape in shapes if len(shape) == 5 and kind == "LayerNormalization"]
        self._of_cubes = [tuple(side // patch for side in size) for patch in range(2, min(size) + 1)]

    def fit(self, grid: tuple[int, ...]) -> bool:
        return grid in self._seen

    def of_patches(self, count: int) -> tuple[int, ...] | None:
        return next((grid for grid in (*self._seen, *self._of_cubes) if math.prod(grid) == count), None)


def _on_grid(
    node: NodeProto, shape: torch.Size, batch: int, grids: _PictureGrids | _VolumeGrids, patch_tokens: dict[int, range]
) -> FeatureLayer | None:
    def layer(layout: Any, grid: tuple[int, ...], trailing: int = 0) -> FeatureLayer:
        return FeatureLayer(name=node.output[0], layout=layout, trailing_tokens=trailing, **dict(Size.of(grid)))

    if len(shape) < 3 or shape[0] != batch or math.prod(shape[2:]) == 1:  # [N, C, 1, 1] is already pooled.
        return None
    if len(shape) == 2 + grids.axes:
        first, last = (math.prod(grid) > 1 and grids.fit(tuple(grid)) for grid in (shape[2:], shape[1:-1]))
        if last and (not first or node.op_type == "LayerNormalization"):
            return layer("channels_last", shape[1:-1])
        if first:
            return layer("channels_first", shape[2:])
    if len(shape) == 3:
        tokens = shape[1]
        guesses = [range(others, tokens) for others in _USUAL_OTHER_TOKENS if others < tokens]
        for patches in [patch_tokens[tokens]] if tokens in patch_tokens else guesses:
            if len(patches) > 1 and (grid := grids.of_patches(len(patches))):
                return layer("tokens", grid, tokens - patches.stop)
    return None


def _cuts(nodes: list[NodeProto]) -> Iterator[str]:
    """The tensors that every path from the image to the scores goes through. The nodes are in order."""
    last_use = {name: at for at, node in enumerate(nodes) for name in inputs_of(node)}
    busy_until = -1
    for at, node in enumerate(nodes):
        if busy_until <= at and len(node.output) == 1:
            yield node.output[0]
        busy_until = max(busy_until, *(last_use.get(name, at) for name in node.output))


def _module(node: NodeProto) -> str:
    """The PyTorch module that a node came from, such as layer4.1.conv2, where the exporter has left its trail."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            return ["", *re.findall(r"'([^']*)'", entry.value)[:-1]][-1].removeprefix("module.")
    path: list[str] = []
    for scope in node.name.split("/")[1:-1]:  # /layer4/layer4.1/conv2/Conv
        if path and scope.startswith(f"{path[-1]}."):
            path.pop()
        path.append(scope)
    return ".".join([*path, ""]).removeprefix("module.").removesuffix(".")  # A wrapper's name for the network.
