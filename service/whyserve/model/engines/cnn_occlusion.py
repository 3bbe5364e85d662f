"""Occlusion that recomputes only what a window changes.

A window changes a patch of each layer, which grows with the receptive field. The rest is the unoccluded image's,
computed once. The result is exact.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

from whyserve.model.engines.cnn import Chain, Link


@dataclass(frozen=True)
class _Spans:
    """Along one axis of one layer, for each position of the window."""

    first: Tensor  # [P]: the first pixel that changes
    last: Tensor
    origin: Tensor  # where its patch starts
    size: int  # of every patch, so that they make a batch

    def after(self, link: Link, side: int) -> "_Spans":
        """The patch that this one changes in the link's output, which has this side."""
        first = ((self.first + 1 - link.kernel) // link.stride + 1).clamp(min=0)
        last = ((self.last + 1) // link.stride).clamp(max=side - 1)
        size = int((last - first).max()) + 1
        return _Spans(first, last, first.clamp(max=side - size), size)


class _Layer:
    """Cuts regions out of one layer's map as it is under each window."""

    def __init__(self, whole: Tensor, spans: _Spans, starts: Tensor, size: int) -> None:
        self._whole = pad(whole[0].permute(1, 2, 0), (0, 0, 1, 1, 1, 1)).flatten(0, 1)  # [pixels, C]
        places = starts[:, None] + torch.arange(size, device=starts.device)  # [P, size]
        is_changed = (spans.first[:, None] <= places) & (places <= spans.last[:, None])
        # A pixel's index is its row's part plus its column's. Outside the change, a part drags it below zero.
        self._in_whole = [((places + 1) * step).int() for step in (whole.shape[-1] + 2, 1)]
        in_patch = places - spans.origin[:, None]
        self._in_patch = [torch.where(is_changed, in_patch * step, -(2**30)).int() for step in (spans.size, 1)]

    def regions(self, patches: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        """[N, C, size, size], from the changed patches [N, C, q, q] of the windows at these positions."""
        own = len(self._whole) + patches.shape[-1] ** 2 * torch.arange(len(rows), device=rows.device).int()
        sources = torch.maximum(
            (own[:, None] + self._in_patch[0][rows])[..., None] + self._in_patch[1][columns, None],
            self._in_whole[0][rows, :, None] + self._in_whole[1][columns, None],
        )
        pixels = torch.cat([self._whole, patches.permute(0, 2, 3, 1).flatten(0, 2)])
        return pixels.index_select(0, sources.flatten()).unflatten(0, sources.shape).permute(0, 3, 1, 2)


class Occluder:
    """The latent means of one [C, H, W] image under square windows, which start at `starts` along each axis."""

    def __init__(self, chain: Chain, image: Tensor, starts: Tensor, window: int, value: float) -> None:
        self._chain = chain
        self._across = len(starts)
        self._fill = chain.normalise(image.new_full((1, len(image), window, window), value))
        activations = chain.activations(image[None])
        spans = _Spans(starts, (starts + window).clamp(max=image.shape[-1]) - 1, starts, window)
        self._layers = []
        for link, below, above in zip(chain.links, activations, activations[1:], strict=False):
            grown = spans.after(link, above.shape[-1])
            reach = (grown.size - 1) * link.stride + link.kernel
            self._layers.append(_Layer(below, spans, grown.origin * link.stride - 1, reach))
            spans = grown
        self._top = _Layer(activations[-1], spans, torch.zeros_like(starts), activations[-1].shape[-1])
        self.whole = chain.tail(activations[-1])

    def latents(self, windows: slice) -> Tensor:
        """[N, L] for these windows, which are numbered row by row."""
        numbers = torch.arange(windows.start, windows.stop, device=self._fill.device)
        rows, columns = numbers // self._across, numbers % self._across
        patches = self._fill.expand(len(numbers), -1, -1, -1)
        for link, layer in zip(self._chain.links, self._layers, strict=True):
            patches = conv2d(layer.regions(patches, rows, columns), link.weight, link.bias, link.stride).relu_()
        return self._chain.tail(self._top.regions(patches, rows, columns))
