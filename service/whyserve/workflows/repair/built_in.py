"""Training on one of whyserve's own networks, or an imported ResNet."""

from functools import partial

import torch
from torch import Generator, Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from whyserve.core.types import Indices, Progress
from whyserve.datasets.dataset import Dataset
from whyserve.model.bundle.reading import Bundle
from whyserve.model.classifier import batch_size
from whyserve.model.loading import load_built_in
from whyserve.workflows.repair.tunable import ALL_LAYERS, HEAD, LAST_LAYERS, Stage, Tunable
from whyserve.workflows.training import loss
from whyserve.workflows.training.fit import as_input
from whyserve.workflows.training.loop import Schedule, optimise

_DECODER_STEPS, _DECODER_BATCH, _DECODER_RATE = 300, 16, 0.002


class TunableBuiltIn(Tunable):
    """It stays in evaluation mode: batch normalisation keeps its statistics, since a batch holds scans twice."""

    def __init__(self, bundle: Bundle, device: torch.device, affordable: float) -> None:
        """A stage takes up to `affordable` multiply-adds."""
        self.network = network = load_built_in(bundle, device)
        encoder = network.encoder
        self._layers = nn.Sequential(encoder.normalise, *encoder.backbone, encoder.hidden, encoder.mean, network.head)
        costs, values = [], torch.zeros(1, *bundle.manifest.input.shape, device=device)
        for layer in self._layers:
            with FlopCounterMode(display=False) as counter:
                values = layer(values)
            costs.append(counter.get_total_flops() // 2)
        head = len(costs) - 1
        deep = next((at for at, cost in enumerate(costs) if cost and sum(costs[at:]) <= affordable), head)
        self._cuts = {head: HEAD} | ({deep: LAST_LAYERS if any(costs[:deep]) else ALL_LAYERS} if deep < head else {})
        self.stages = [
            Stage(name, self._layers[at:], list(self._layers[at:].parameters()), sum(costs[at:]))
            for at, name in self._cuts.items()
        ]

    def at_cuts(self, inputs: Tensor) -> list[Tensor]:
        early = self._layers[: min(self._cuts)](inputs)
        return [self._layers[min(self._cuts) : at](early) for at in self._cuts]

    def refit_decoder(self, data: Dataset, progress: Progress) -> None:
        """Once the encoder has changed, the decoder and the posterior's variance must follow its latents."""
        encoder, decoder, steps = self.network.encoder, self.network.decoder, self.network.preprocessing
        assert decoder

        def objective(rows: Indices, step: int, generator: Generator) -> Tensor:
            mean, log_variance = encoder.posterior(images := as_input(data.images[rows], encoder))
            z = mean + (log_variance / 2).exp() * torch.randn(mean.shape, generator=generator).to(mean)
            error = loss.reconstruction(decoder.logits(z), steps.to_unit(images).clamp(0, 1))
            return error + sum(loss.kl_terms(z, mean, log_variance, len(data)))

        trained = nn.ModuleList([decoder, encoder.log_variance]).requires_grad_()
        schedule = Schedule(_DECODER_STEPS, max(2, batch_size(steps.shape, _DECODER_BATCH)), _DECODER_RATE, 0, None, 0)
        optimise(trained, objective, data.strata, schedule, partial(progress, "Training the decoder"))
        trained.requires_grad_(False)
