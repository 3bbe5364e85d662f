"""A network, cut at the spatial feature map that Grad-CAM and concepts read."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import onnx
import torch
from torch import Tensor, nn

from whyserve.core.results import Size
from whyserve.images.preprocessing import Preprocessing
from whyserve.model.bundle.manifest import DEPTHS, FeatureLayer, Manifest
from whyserve.model.bundle.operations import feature_tensor, with_outputs
from whyserve.model.nets.built_in import Encoder
from whyserve.model.nets.lifted import LiftedGraph


class Cut(NamedTuple):
    layers: list[FeatureLayer]  # the one that it is cut at, then earlier ones
    features: Callable[[Tensor], Tensor]  # images to [N, C, *grid]
    logits: Callable[[Tensor], Tensor]  # and those to [N, classes]; wrong where a path of the network bypasses the map
    through: Callable[[Tensor], tuple[Tensor, list[Tensor]]]  # one image to the encoder's output, and each layer's
    resume: Callable[..., Tensor]  # the layer's output, then any tensors that bypass it, to the encoder's output
    shares: Callable[[Tensor], Tensor] | None = None  # features to each cell's part of that output, [N, L, *grid]

    @property
    def layer(self) -> FeatureLayer:
        return self.layers[0]


def as_grid(values: Tensor, layer: FeatureLayer) -> Tensor:
    """The layer's output, or its gradient, as [N, C, *grid]."""
    if layer.layout == "channels_first":
        return values
    if layer.layout == "tokens":
        end = values.shape[1] - layer.trailing_tokens
        values = values[:, end - math.prod(layer.grid) : end].unflatten(1, layer.grid)
    return values.movedim(-1, 1)


@torch.no_grad()
def stages(encoder: Encoder, preprocessing: Preprocessing) -> list[FeatureLayer]:
    """The feature maps of a built-in encoder in evaluation mode, in order."""
    found, x = [], encoder.normalise(encoder.normalise.mean.new_zeros(1, *preprocessing.shape))
    for name, stage in encoder.backbone.named_children():
        if (x := stage(x)).ndim > 2 and not isinstance(stage, nn.AdaptiveAvgPool2d | nn.AdaptiveAvgPool3d):
            found.append(FeatureLayer(name=name, layout="channels_first", **dict(Size.of(x.shape[2:]))))
    return found


def last_stage(encoder: Encoder, preprocessing: Preprocessing) -> FeatureLayer:
    """The last one with more than one position, since a map of one says nothing of where."""
    found = stages(encoder, preprocessing)
    return [found[0], *(layer for layer in found if math.prod(layer.grid) > 1)][-1]


def earlier_layers(layer: FeatureLayer, before: list[FeatureLayer]) -> list[FeatureLayer]:
    """Of the feature maps before a layer, the last of each finer grid, latest first.

    A plain transformer has one grid throughout. It gets the maps that lie three quarters and half of the way up.
    """
    finer = {each.grid: each for each in before if math.prod(each.grid) > math.prod(layer.grid)}
    spaced = {at: before[at] for at in (len(before) // 2, len(before) * 3 // 4) if before}
    return list((finer or spaced).values())[::-1][: DEPTHS - 1]


def cut_built_in(encoder: Encoder, head: nn.Module, layer: FeatureLayer, preprocessing: Preprocessing) -> Cut:
    names, modules = zip(*encoder.backbone.named_children(), strict=True)
    at = names.index(layer.name) + 1
    before = nn.Sequential(encoder.normalise, *modules[:at])
    after = nn.Sequential(*modules[at:], encoder.hidden, encoder.mean)
    below = [each for each in stages(encoder, preprocessing) if names.index(each.name) < at - 1]
    layers = [layer, *earlier_layers(layer, below)]

    def through(image: Tensor) -> tuple[Tensor, list[Tensor]]:
        x, found = encoder.normalise(image), {}
        for name, module in zip(names[:at], modules, strict=False):
            x = found[name] = module(x)
        return after(x), [found[each.name] for each in layers]

    return Cut(layers, before, nn.Sequential(after, head), through, after)


def cut_lifted(
    encoder: LiftedGraph,
    head: LiftedGraph,
    layers: list[FeatureLayer],
    image: Tensor,
    crossing: list[str],
    patch_shares: str | None = None,
) -> Cut:
    """`image` is any batch of one. `crossing` names the tensors that `resume` will be given."""
    layer = layers[0]
    halves = cache(lambda: encoder.cut(layer.name, image))  # Only concepts need these, and they take a traced pass.

    def as_layer(grid: Tensor) -> Tensor:
        grid = grid if layer.layout == "channels_first" else grid.movedim(1, -1)
        return (grid.flatten(1, -2) if layer.layout == "tokens" else grid).contiguous()

    def logits(grid: Tensor) -> Tensor:
        return head(halves()[1](as_layer(grid)))

    def features(images: Tensor) -> Tensor:
        return as_grid(halves()[0](images), layer)

    through = encoder.with_tensors([each.name for each in layers])
    cut = Cut(layers, features, logits, through, encoder.from_tensors(crossing))
    if patch_shares is None:
        return cut
    to_shares = encoder.from_tensors([layer.name], patch_shares)
    return cut._replace(shares=lambda grid: as_grid(to_shares(as_layer(grid)), layer))


def with_crossing_outputs(model: bytes, manifest: Manifest) -> tuple[bytes, list[str]]:
    """The graph with further outputs from which `Cut.resume` can go on: the feature map, then whatever bypasses it."""
    if not manifest.has_feature_map:
        return model, []
    graph = onnx.load_from_string(model).graph
    if graph.input[0].type.tensor_type.shape.dim[0].dim_value > 1:
        return model, []
    stated = manifest.feature_layer if manifest.lifted else None
    layer = stated.name if stated else feature_tensor(graph)  # `Network` checks that this is the layer that it cuts at.
    computed, later, names = {graph.input[0].name}, {layer}, [layer]
    for node in graph.node:
        if later.intersection(node.input):
            later.update(node.output)
            names += [each for each in node.input if each in computed and each not in later and each not in names]
        elif computed.intersection(node.input):
            computed.update(node.output)
    return with_outputs(model, names), names
