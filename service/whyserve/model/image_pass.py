"""One pass of the explained image through PyTorch, which every one-gradient method and every concept shares."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from whyserve.model.engines.autograd import Autograd


class ImagePass:
    """It holds every activation that a backward pass needs, so drop it once those passes are done."""

    def __init__(self, image: Tensor, through: Callable[[Tensor], tuple[Tensor, list[Tensor]]]) -> None:
        """`through` maps a batch of one image to the encoder's output, and to the feature maps on the way."""
        self._image = image[None].detach().requires_grad_()
        with torch.enable_grad():
            self.encoded, self.layers = through(self._image)
        self._known: dict[tuple[str, int, bool], tuple[Tensor, ...]] = {}

    def gradients(self, module: Autograd, at: int | None = None) -> Iterator[Tensor]:
        """Each of the module's outputs' gradient by one of the `layers`, or else by the batch of one image.

        One backward pass serves all the layers. It goes on to the image, which is the dearest part, only if asked to.
        """
        with torch.enable_grad():
            values = module.from_latents(self.encoded)[0].unbind()
        keys = [("class", each, module.activation is None) for each in module.classes]
        wanted = [*self.layers, self._image] if at is None else self.layers
        for key, value in zip([*keys, *(("latent", each, True) for each in module.latents)], values, strict=True):
            if len(self._known.get(key, ())) < len(wanted):
                self._known[key] = torch.autograd.grad(value, wanted, retain_graph=True)
            yield self._known[key][-1 if at is None else at]

    def guided_gradient(self, value: Tensor) -> Tensor:
        """The gradient by the image of a value that was computed from `layers`, along what speaks for the value.

        As in guided backpropagation, each ReLU drops the negative part. The hooks are on this pass's own graph, so the
        modules, which other explanations share, stay as they are.
        """
        hooks = [node.register_prehook(lambda above: (above[0].relu(),)) for node in self._relus]
        try:
            return torch.autograd.grad(value, self._image, retain_graph=True)[0][0]
        finally:
            for hook in hooks:
                hook.remove()

    @cached_property
    def _relus(self) -> list[Any]:
        """The ReLUs' nodes below the feature map."""
        found: set[Any] = set()
        waiting: list[Any] = [self.layers[0].grad_fn]
        while waiting:
            if (node := waiting.pop()) is not None and node not in found:
                found.add(node)
                waiting += [below for below, _ in node.next_functions]
        return [node for node in found if node.name().startswith("Relu")]
