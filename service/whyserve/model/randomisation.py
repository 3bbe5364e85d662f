"""The model randomisation test (Adebayo et al. 2018): a map that survives it shows the image, not the model."""

from dataclasses import replace

import torch

from whyserve.model.network import Network


def shuffle_weights(network: Network) -> Network:
    """Shuffle the values within each kernel and matrix, **in place**, which spoils the network for any other use.

    The classifier's graphs stay, so the same class is explained. Whatever would carry their weights into a map goes.
    """
    assert network.encoder
    assert network.head
    generator = torch.Generator().manual_seed(0)
    for module in (network.encoder, network.head):
        for weights in (*module.parameters(), *module.buffers()):
            if weights.ndim > 1 and weights.is_floating_point():
                order = torch.randperm(weights.numel(), generator=generator).to(weights.device)
                weights.data = weights.data.flatten()[order].view(weights.shape)
    return replace(network, crossing=0, chain=None, runs_forward_in_pytorch=True)
