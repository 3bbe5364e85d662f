"""An encoder's spatial feature map."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from whyserve.images.input_spec import InputSpec
from whyserve.model.bundle.manifest import FeatureLayer
from whyserve.model.nets.encoder import Encoder
from whyserve.model.nets.lifted import LiftedGraph


class Tap(NamedTuple):
    layer: FeatureLayer
    run: Callable[[Tensor], tuple[Tensor, Tensor]]  # one image to the encoder's output, and the layer's on the way
    onwards: Callable[..., Tensor] | None = None  # the classifier's taps, the layer's output first, to the encoder's

    def resumed(self, taps: list[Tensor]) -> "Tap":
        """For the image that these came from, which then does not pass the network again."""
        onwards = self.onwards
        assert onwards

        def run(image: Tensor) -> tuple[Tensor, Tensor]:
            return onwards(features := taps[0].detach().requires_grad_(), *taps[1:]), features

        return self._replace(run=run)


class Halves(NamedTuple):
    """A network, cut at its feature map."""

    layer: FeatureLayer
    features: Callable[[Tensor], Tensor]  # images to [N, C, h, w]
    logits: Callable[[Tensor], Tensor]  # and those to [N, classes]; wrong where a path of the network bypasses the map


def as_grid(values: Tensor, layer: FeatureLayer) -> Tensor:
    """The layer's output, or its gradient, as [N, C, h, w]."""
    if layer.layout == "channels_first":
        return values
    if layer.layout == "tokens":
        end = values.shape[1] - layer.trailing_tokens
        values = values[:, end - layer.height * layer.width : end].unflatten(1, (layer.height, layer.width))
    return values.permute(0, 3, 1, 2)


@torch.no_grad()
def stages(encoder: Encoder, spec: InputSpec) -> list[FeatureLayer]:
    """The feature maps of a built-in encoder in evaluation mode, in order."""
    found, x = [], encoder.normalise(encoder.normalise.mean.new_zeros(1, *spec.shape))
    for name, stage in encoder.backbone.named_children():
        if (x := stage(x)).ndim == 4 and not isinstance(stage, nn.AdaptiveAvgPool2d):
            found.append(FeatureLayer(name=name, layout="channels_first", height=x.shape[2], width=x.shape[3]))
    return found


def last_stage(encoder: Encoder, spec: InputSpec) -> FeatureLayer:
    """The last one with more than one position, since a map of one says nothing of where."""
    found = stages(encoder, spec)
    return [found[0], *(layer for layer in found if layer.height > 1)][-1]


def tap_stage(encoder: Encoder, layer: FeatureLayer) -> Tap:
    _, before, after = cut_stage(encoder, nn.Identity(), layer)
    return Tap(layer, lambda image: (after(features := before(image)), features), after)


def cut_stage(encoder: Encoder, head: nn.Module, layer: FeatureLayer) -> Halves:
    names, modules = zip(*encoder.backbone.named_children(), strict=True)
    cut = names.index(layer.name) + 1
    before = nn.Sequential(encoder.normalise, *modules[:cut])
    return Halves(layer, before, nn.Sequential(*modules[cut:], encoder.hidden, encoder.mean, head))


def cut_lifted(encoder: LiftedGraph, head: LiftedGraph, layer: FeatureLayer, image: Tensor) -> Halves:
    before, after = encoder.cut(layer.name, image)

    def logits(grid: Tensor) -> Tensor:
        if layer.layout != "channels_first":
            grid = grid.permute(0, 2, 3, 1)
        return head(after((grid.flatten(1, 2) if layer.layout == "tokens" else grid).contiguous()))

    return Halves(layer, lambda images: as_grid(before(images), layer), logits)
