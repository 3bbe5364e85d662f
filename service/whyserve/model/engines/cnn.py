"""Gradients of whyserve's own CNN encoder without autograd: every output goes backwards in one batch.

`Autograd.gradients` is the plain definition. This is faster because a strided convolution's transpose runs as an
ordinary convolution, batch norm costs nothing, and points whose gradients are summed share the first layer.
Gradients are [N, H, W, C] here, the order in which they lie in memory.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad
from torch.nn.utils import fuse_conv_bn_eval

from whyserve.model.engines.autograd import Autograd, gradient_of
from whyserve.model.nets.built_in import Encoder, Normalise


@dataclass(frozen=True)
class Link:
    """A convolution padded by one pixel, perhaps a batch norm, and a ReLU. It is 4 x 4 at stride 2, or 3 x 3."""

    modules: nn.Sequential
    weight: Tensor  # [out, in, k, k], with the batch norm folded in
    bias: Tensor
    stride: int

    @property
    def kernel(self) -> int:
        return self.weight.shape[-1]


@dataclass(frozen=True)
class Chain:
    """A CNN encoder, taken apart into its convolutions and the layers after them."""

    normalise: Normalise
    links: list[Link]
    pool: nn.Module  # the mean over the last link's pixels, or nothing
    dense: nn.Module  # from there to the latent means

    @cached_property
    def transposed_kernels(self) -> list[Tensor]:
        """For each link, the ordinary convolution that takes a gradient back through it."""
        first, *others = self.links
        return [
            _transposed(first, first.weight / self.normalise.std),
            *(_transposed(each, each.weight) for each in others),
        ]

    @cached_property
    def rounded_kernels(self) -> list[Tensor]:
        return [each.bfloat16() for each in self.transposed_kernels]

    def tail(self, top: Tensor) -> Tensor:
        return self.dense(self.pool(top))

    def activations(self, images: Tensor) -> list[Tensor]:
        """The normalised images, then each link's output.

        These come from the encoder's own modules. Folded weights round differently, and a unit that rounding
        tips over zero changes the gradient by a step.
        """
        found = [self.normalise(images)]
        for link in self.links:
            found.append(link.modules(found[-1]))
        return found


def chain_of(encoder: Encoder) -> Chain | None:
    """The encoder as a chain of convolutions. None for a ResNet, whose branches rule the fast paths out."""
    layers = list(encoder.backbone)
    ends = [0, *(at + 1 for at, layer in enumerate(layers) if isinstance(layer, nn.ReLU))]
    if any(isinstance(layer, nn.Sequential) for layer in layers):
        return None
    links = [_link(layers[start:end]) for start, end in pairwise(ends)]
    *pool, flatten = layers[ends[-1] :]
    return Chain(encoder.normalise, links, nn.Sequential(*pool), nn.Sequential(flatten, encoder.hidden, encoder.mean))


def _link(layers: list[nn.Module]) -> Link:
    convolution, norm = layers[:2]
    assert isinstance(convolution, nn.Conv2d)
    folded = fuse_conv_bn_eval(convolution, norm) if isinstance(norm, nn.BatchNorm2d) else convolution
    assert folded.bias is not None
    weight = folded.weight.detach().contiguous(memory_format=torch.channels_last)
    return Link(nn.Sequential(*layers).eval(), weight, folded.bias.detach(), convolution.stride[0])


# Maps grow on the way down. On a CPU the batch is split as they do, so that they stay near the cache.
_CPU_BYTES = 6 * 2**20
_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}  # by their size in bytes


def _transposed(link: Link, weight: Tensor) -> Tensor:
    outputs, inputs = weight.shape[:2]
    if link.stride == 1:
        kernel = weight.flip(2, 3).transpose(0, 1)
    else:
        # Each pixel of a 2 x 2 cell meets its own 2 x 2 taps, so the four become four groups of channels.
        taps = weight.reshape(outputs, inputs, 2, 2, 2, 2).flip(2, 4)  # [out, in, tap y, cell y, tap x, cell x]
        kernel = taps.permute(3, 5, 1, 0, 2, 4).reshape(4 * inputs, outputs, 2, 2)
    return kernel.contiguous(memory_format=torch.channels_last)


class CnnBackward(Autograd):
    name = "cnn_backward"

    def __init__(self, plain: Autograd, chain: Chain, batched: bool = False, rounded: bool = False) -> None:
        """With `batched`, a batch is never split on the way down, which suits a GPU.

        With `rounded`, the way down is in bfloat16. The way up is not, so every ReLU opens as it does in float32.
        """
        super().__init__(plain.encoder, plain.head, plain.classes, plain.latents, plain.activation)
        self.batched = batched
        self._chain = chain
        self._kernels = chain.rounded_kernels if rounded else chain.transposed_kernels

    @property
    def passes_at_once(self) -> int:
        return max(1, len(self.latents) + len(self.classes)) if self.batched else 1

    def gradients(self, points: Tensor, shares: Tensor, check_cancelled: Callable[[], None] = lambda: None) -> Tensor:
        """One batch is quick, so there is no point within it at which to cancel."""
        *below, top = self._chain.activations(points.flatten(0, 1))
        gradient, mix = self._through_tail(top)
        parts = (gradient.to(self._kernels[0].dtype), mix * shares.view(-1, 1, 1), *below)
        # The 2 x 2 cells of the first link's gradient also cover its padding.
        (groups, _, channels, side, _), outputs = points.shape, mix.shape[1]
        pixels = points.new_empty(groups, outputs, channels, *[side // 2 * 2 + 2] * 2)
        self._descend(pixels, *(each.unflatten(0, shares.shape) for each in parts))
        return pixels[..., 1 : side + 1, 1 : side + 1].transpose(0, 1)

    def _through_tail(self, top: Tensor) -> tuple[Tensor, Tensor]:
        """The gradients of R outputs below the last ReLU, [N, R, H, W, C], and their mix into all K, [N, K, R]."""
        pooled = self._chain.pool(top)
        with torch.enable_grad():
            seeds, mix = self.basis(self._chain.dense(pooled).requires_grad_())
            copies = pooled.repeat_interleave(seeds.shape[1], 0).requires_grad_()
            gradient = gradient_of(self._chain.dense(copies), copies, seeds.flatten(0, 1))
        gradient = gradient.permute(0, 2, 3, 1).unflatten(0, seeds.shape[:2]) * (pooled.numel() / top.numel())
        return (top.sign().permute(0, 2, 3, 1)[:, None] * gradient).contiguous(), mix

    def _descend(self, pixels: Tensor, gradient: Tensor, mix: Tensor, *below: Tensor) -> None:
        """Fill `pixels` [G, K, C, H, W] from the gradient at the link above these activations, which start [G, M]."""
        *lower, activation = below
        (groups, members, rows), level = gradient.shape[:3], len(lower)
        fit = max(2, _CPU_BYTES // (rows * activation[0, 0].numel() * gradient.element_size()))
        if level and not self.batched and groups * members > fit:
            axis, size = (0, max(1, fit // members)) if groups > 1 else (1, fit)
            pieces = zip(*(each.split(size, axis) for each in (gradient, mix, *below)), strict=True)
            for at, piece in enumerate(pieces):
                if axis == 0 or at == 0:
                    self._descend(pixels[at * size : (at + 1) * size], *piece)
                else:  # More members of the one group.
                    self._descend(more := torch.empty_like(pixels), *piece)
                    pixels += more
            return
        stride, side, flat = self._chain.links[level].stride, activation.shape[-1], gradient.flatten(0, 2)
        if level:
            flat = _convolve(flat, self._kernels[level], side // stride)
            flat = _through_relu(flat, activation.flatten(0, 1), stride)
            self._descend(pixels, flat.unflatten(0, gradient.shape[:3]), mix, *lower)
            return
        # No ReLU lies below the first link, so a group's sum can pass through it as one. For a pair, that costs more.
        mix, is_shared = mix.transpose(1, 2).flatten(2), members > 2
        cells = _convolve(_mixed(mix.to(flat), flat) if is_shared else flat, self._kernels[0], side // 2).to(mix)
        cells = (cells if is_shared else _mixed(mix, cells)).unflatten(3, (2, 2, -1))
        for y, x in product(range(2), repeat=2):
            pixels.flatten(0, 1)[..., y::2, x::2].copy_(cells[:, :, :, y, x].permute(0, 3, 1, 2))


def _convolve(gradient: Tensor, kernel: Tensor, side: int) -> Tensor:
    """The gradient at a link's output of this side may already have its border of zeros."""
    padding = 1 if gradient.shape[1] == side else 0
    return conv2d(gradient.permute(0, 3, 1, 2), kernel, padding=padding).permute(0, 2, 3, 1)


def _through_relu(gradient: Tensor, activation: Tensor, stride: int) -> Tensor:
    """[N x R, ...] from `_convolve`, zeroed where the activation [N, C, H, W] is. Cells become pixels on the way."""
    count, channels, side, _ = activation.shape
    # The mask is applied to the values' bits: to multiply bfloat16, PyTorch would widen each value and round it again.
    kind, bits = gradient.dtype, _INTEGERS[gradient.element_size()]
    gradient, is_open = gradient.view(bits), activation.to(kind).view(bits).clamp(0, 1).neg_().permute(0, 2, 3, 1)
    if stride == 1:
        return gradient.unflatten(0, (count, -1)).bitwise_and_(is_open[:, None]).flatten(0, 1).view(kind)
    # The cells cover the padding too. Zeroed rather than cut off, it pads the next convolution.
    cells, is_odd = gradient.shape[1], side % 2
    is_open = pad(is_open, (0, 0, 1, 1 - is_odd, 1, 1 - is_odd)).reshape(count, 1, cells, 2, cells, 2 * channels)
    pixels = gradient.new_empty(count, len(gradient) // count, cells, 2, cells, 2 * channels)
    torch.bitwise_and(gradient.reshape(count, -1, cells, cells, 2, 2 * channels).transpose(3, 4), is_open, out=pixels)
    pixels = pixels.view(-1, 2 * cells, 2 * cells, channels).view(kind)
    return pad(pixels, (0, 0, 0, 1, 0, 1)) if is_odd else pixels


def _mixed(mix: Tensor, gradient: Tensor) -> Tensor:
    """[G, K, M x R] times [G x M x R, ...] is [G x K, ...]."""
    return torch.bmm(mix, gradient.reshape(len(mix), mix.shape[2], -1)).view(-1, *gradient.shape[1:])
