"""A chain's gradients without autograd: every output goes backwards in one batch.

`Readout.gradients` is the plain definition. This is faster because a strided convolution's transpose runs as an
ordinary convolution, batch norm costs nothing, and points whose gradients are summed share the first layer.
Maps are [N, H, W, C] here, the order in which they lie in memory.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad

from whyserve.explain.chain import Chain, Link
from whyserve.explain.readout import Readout, gradient_of


def transposed_kernels(chain: Chain) -> list[Tensor]:
    """For each link, the ordinary convolution that takes a gradient back through it."""
    first, *others = chain.links
    return [
        _transposed(first, first.weight / chain.normalise.std),
        *(_transposed(link, link.weight) for link in others),
    ]


def _transposed(link: Link, weight: Tensor) -> Tensor:
    outputs, inputs = weight.shape[:2]
    if link.stride == 1:
        kernel = weight.flip(2, 3).transpose(0, 1)
    else:
        # Each pixel of a 2 x 2 cell meets its own 2 x 2 taps, so the four become four groups of channels.
        taps = weight.reshape(outputs, inputs, 2, 2, 2, 2).flip(2, 4)  # [out, in, tap y, cell y, tap x, cell x]
        kernel = taps.permute(3, 5, 1, 0, 2, 4).reshape(4 * inputs, outputs, 2, 2)
    return kernel.contiguous(memory_format=torch.channels_last)


class ChainReadout(Readout):
    def __init__(self, plain: Readout, chain: Chain, kernels: list[Tensor]) -> None:
        super().__init__(plain.encoder, plain.head, plain.classes, plain.latents, plain.probability, batched=True)
        self._chain = chain
        self._kernels = kernels

    def gradients(self, points: Tensor, shares: Tensor) -> Tensor:
        groups, members = shares.shape
        activations = self._chain.activations(points.flatten(0, 1))
        gradient, mix = self._through_tail(activations[-1], shares)
        for link, kernel, below in list(zip(self._chain.links, self._kernels, activations, strict=False))[:0:-1]:
            gradient = _through_relu(_convolve(gradient, kernel, below.shape[-1] // link.stride), below, link.stride)
        side = points.shape[-1]
        if members > 1:  # No ReLU lies below the first layer, so a group's sum can pass through it as one.
            gradient = _mixed(mix, gradient)
        cells = _convolve(gradient, self._kernels[0], side // 2)
        if members == 1:
            cells = _mixed(mix, cells)
        pixels = nn.functional.pixel_shuffle(cells.unflatten(3, (4, -1)).permute(0, 4, 3, 1, 2), 2)[:, :, 0]
        return pixels[..., 1 : side + 1, 1 : side + 1].unflatten(0, (groups, -1)).transpose(0, 1)

    def _through_tail(self, features: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        """The gradients of R outputs at the last link, [N x R, H, W, C], and their mix into all K, [G, K, M x R]."""
        with torch.enable_grad():
            z = self._chain.tail(features).requires_grad_()
            seeds, mix = self.basis(z)
            copies = features.repeat_interleave(seeds.shape[1], 0).requires_grad_()
            gradient = gradient_of(self._chain.tail(copies), copies, seeds.flatten(0, 1))
        gradient = (gradient * (copies > 0)).permute(0, 2, 3, 1).contiguous()
        mix = mix.unflatten(0, shares.shape) * shares[..., None, None]
        return gradient, mix.transpose(1, 2).flatten(2)


def _convolve(gradient: Tensor, kernel: Tensor, side: int) -> Tensor:
    """The gradient at a link's output of this side may already have its border of zeros."""
    padding = 1 if gradient.shape[1] == side else 0
    return conv2d(gradient.permute(0, 3, 1, 2), kernel, padding=padding).permute(0, 2, 3, 1)


def _through_relu(gradient: Tensor, activation: Tensor, stride: int) -> Tensor:
    """[N x R, ...] from `_convolve`, zeroed where the activation [N, C, H, W] is. Cells become pixels on the way."""
    count, channels, side, _ = activation.shape
    is_open = activation.sign().permute(0, 2, 3, 1)
    if stride == 1:
        return gradient.unflatten(0, (count, -1)).mul_(is_open[:, None]).flatten(0, 1)
    # The cells cover the padding too. Zeroed rather than cut off, it pads the next convolution.
    cells, is_odd = gradient.shape[1], side % 2
    is_open = pad(is_open, (0, 0, 1, 1 - is_odd, 1, 1 - is_odd)).reshape(count, 1, cells, 2, cells, 2 * channels)
    pixels = gradient.new_empty(count, len(gradient) // count, cells, 2, cells, 2 * channels)
    torch.mul(gradient.reshape(count, -1, cells, cells, 2, 2 * channels).transpose(3, 4), is_open, out=pixels)
    pixels = pixels.view(-1, 2 * cells, 2 * cells, channels)
    return pad(pixels, (0, 0, 0, 1, 0, 1)) if is_odd else pixels


def _mixed(mix: Tensor, gradient: Tensor) -> Tensor:
    """[G, K, M x R] times [G x M x R, ...] is [G x K, ...]."""
    return torch.bmm(mix, gradient.reshape(len(mix), mix.shape[2], -1)).view(-1, *gradient.shape[1:])
