"""A subject's function in PyTorch, and the sums of its gradients that the gradient methods are made of."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass

import torch
from torch import Tensor

from whyserve.core.types import Floats
from whyserve.explain.explicand import ReportProgress
from whyserve.explain.gradients import GradientBatch
from whyserve.explain.readout import Readout
from whyserve.model.engines.cnn.chain import Chain
from whyserve.model.engines.gradient_graph import FEWEST_POINTS, GradientGraph
from whyserve.model.engines.worker_pool import cpu_workers, in_order
from whyserve.model.nets.features import Tap


@dataclass(frozen=True)
class Differentiable:
    readout: Readout
    references: Tensor  # [R, ...]: what expected gradients starts from
    reference_outputs: Floats  # [R, K]
    chunk: int  # inputs per pass
    chain: Chain | None = None  # the encoder, where the fast paths apply
    tap: Tap | None = None  # the way to its feature map
    graph: GradientGraph | None = None

    @property
    def workers(self) -> int:
        """Batches that run side by side."""
        return cpu_workers() if self.chain and not self.references.is_cuda else 1

    @property
    def points_per_pass(self) -> int:
        """A backward pass keeps no activations of its own, so it takes about a quarter of a forward one's memory."""
        return max(1, min(self.chunk, 4 * self.chunk // self.readout.passes_at_once))

    def tensor(self, values: Floats) -> Tensor:
        return torch.as_tensor(values, dtype=self.references.dtype, device=self.references.device)

    def gradient_sum(
        self, count: int, batches: Iterable[GradientBatch], report: ReportProgress, absolute: bool
    ) -> Tensor:
        """[K, ...]: Σ factor · share · ∇f(point) over `count` points, which are made one batch at a time."""
        done, fast = 0, self.graph.readout_for(self.readout) if self.graph and count >= FEWEST_POINTS else None
        readout, workers = (fast, cpu_workers()) if fast else (self.readout, self.workers)

        def weighted(batch: GradientBatch) -> tuple[Tensor, int]:
            gradients = readout.gradients(batch.points, batch.shares, lambda: report(done, count))
            return (gradients.abs_() if absolute else gradients).mul_(batch.factors).sum(1), batch.shares.numel()

        total = self.references.new_zeros(())
        report(0, count)
        with closing(in_order(weighted, batches, workers)) as parts:
            for part, points in parts:
                total, done = total + part, done + points
                report(done, count)
        return total
