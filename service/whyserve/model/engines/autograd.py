"""The plain engine: PyTorch's autograd. The tests hold any other to it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

Activation = Callable[[Tensor], Tensor]  # logits to probabilities


class Autograd(nn.Module):
    """Inputs [N, ...] to [N, K]: the chosen classes' outputs, then the chosen latent means."""

    name = "autograd"

    def __init__(
        self, encoder: nn.Module, head: nn.Module, classes: list[int], latents: list[int], activation: Activation | None
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head
        self.classes = classes
        self.latents = latents
        self.activation = activation

    @property
    def passes_at_once(self) -> int:
        """At most this many backward passes of one input are in memory together."""
        return 1

    def forward(self, inputs: Tensor) -> Tensor:
        return self.from_latents(self.encoder(inputs))

    def from_latents(self, z: Tensor) -> Tensor:
        logits = self.head(z)
        outputs = self.activation(logits) if self.activation else logits
        return torch.cat([outputs[:, self.classes], z[:, self.latents]], 1)

    def gradients(self, points: Tensor, shares: Tensor, check_cancelled: Callable[[], None] = lambda: None) -> Tensor:
        """Per output and group, Σ share · gradient over the group's M points, from one forward pass.

        Points [G, M, ...] and shares [G, M] give [K, G, ...]. `check_cancelled` is called between passes.
        """
        with torch.enable_grad():
            inputs = points.flatten(0, 1).detach().requires_grad_()
            z = self.encoder(inputs)
            seeds, mix = self.basis(z)
            rows = inputs.new_empty(seeds.shape[1], *inputs.shape)
            # `is_grads_batched` would loop over the convolutions too, and hold every pass's memory at once.
            for row, seed in enumerate(seeds.unbind(1)):
                check_cancelled()
                rows[row] = gradient_of(z, inputs, seed)
        mix = mix.unflatten(0, shares.shape) * shares[..., None, None]
        return torch.einsum("gmkr,rgm...->kg...", mix, rows.unflatten(1, shares.shape))

    def basis(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The R directions in z to take backwards, [N, R, L], and each output as a mix of them, [N, K, R].

        With every latent among the outputs, the chain rule spares the classes their own passes.
        """
        (count, width), classes = z.shape, len(self.classes)
        outputs, picks = self.from_latents(z), torch.eye(classes + len(self.latents)).to(z)
        slopes = z.new_zeros(count, len(picks), width)
        slopes[:, range(classes, len(picks)), self.latents] = 1
        for row in range(classes):
            slopes[:, row] = gradient_of(outputs, z, picks[row].expand_as(outputs))
        if len(self.latents) == width:
            return torch.eye(width).to(z).expand(count, -1, -1), slopes
        return slopes, picks.expand(count, -1, -1)


def gradient_of(outputs: Tensor, inputs: Tensor, seed: Tensor) -> Tensor:
    """The gradient of seed · outputs. The rows of a batch do not interact, so each gets its own.

    Passing the seed as `grad_outputs` would import SymPy, which takes seconds.
    """
    return torch.autograd.grad((outputs * seed).sum(), inputs, retain_graph=True)[0]
