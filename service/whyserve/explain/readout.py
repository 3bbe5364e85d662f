"""All the outputs that an explanation asks about, as one differentiable function."""

import torch
from torch import Tensor, nn


class Readout(nn.Module):
    """Inputs [N, ...] to [N, K]: the chosen classes' outputs, then the chosen latent means."""

    def __init__(
        self, encoder: nn.Module, head: nn.Module, classes: list[int], latents: list[int], probability: bool
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head
        self.classes = classes
        self.latents = latents
        self.probability = probability

    def forward(self, inputs: Tensor) -> Tensor:
        z = self.encoder(inputs)
        return torch.cat([self._class_outputs(z), z[:, self.latents]], 1)

    def gradients(self, inputs: Tensor) -> Tensor:
        """Every output's gradient at every input, [K, N, ...], from one forward pass."""
        with torch.enable_grad():
            inputs = inputs.detach().requires_grad_()
            z = self.encoder(inputs)
            outputs = self._class_outputs(z)
            by_latent = [_gradient(z[:, latent], inputs) for latent in self.latents]
            if len(self.latents) < z.shape[1]:
                return torch.stack([*(_gradient(output, inputs) for output in outputs.T), *by_latent])
            # With the whole latent Jacobian at hand, the chain rule spares the classes their passes.
            jacobian = torch.stack(by_latent)
            slopes = [_gradient(output, z)[:, self.latents] for output in outputs.T]
            return torch.stack([*(torch.einsum("nl,ln...->n...", slope, jacobian) for slope in slopes), *by_latent])

    def _class_outputs(self, z: Tensor) -> Tensor:
        logits = self.head(z)
        return (logits.softmax(1) if self.probability else logits)[:, self.classes]


def _gradient(outputs: Tensor, inputs: Tensor) -> Tensor:
    # The rows of a batch do not interact, so the gradient of their sum is each row's own gradient.
    return torch.autograd.grad(outputs.sum(), inputs, retain_graph=True)[0]
