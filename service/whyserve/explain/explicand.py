"""What every attribution method takes, and what it gives back."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from whyserve.core.types import Floats
from whyserve.explain.faithfulness import ON_HOST, ArrayLibrary

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from whyserve.explain.differentiable import Differentiable

ReportProgress = Callable[[int, int], None]  # (done, total); may raise to cancel


@dataclass(frozen=True)
class Explicand:
    """One input, an image [C, H, W] or a latent vector [L], and a function of it with K outputs."""

    x: Floats
    baseline: Floats  # shaped like x: what stands for "absent"
    outputs: int  # K
    evaluate: Callable[[Tensor], Floats]  # [N, ...] to [N, K], without gradients
    chunk: int  # inputs per call of `evaluate`
    differentiable: Differentiable | None
    report: ReportProgress
    device: torch.device | None = None  # None: the CPU

    @property
    def is_image(self) -> bool:
        return self.x.ndim == 3

    @property
    def network(self) -> Differentiable:
        if self.differentiable is None:
            raise TypeError("This subject has no gradients.")
        return self.differentiable

    def at(self, point: Floats) -> Floats:
        """The outputs [K] at one input."""
        return self.evaluate(self.tensor(point[None]))[0]

    def tensor(self, values: NDArray[Any] | Tensor) -> Tensor:
        """On the device, with no copy if they are there already."""
        import torch

        return torch.as_tensor(values, device=self.device or "cpu")

    def describe_baseline(self) -> dict[str, Any]:
        """The baseline as a parameter to report: an image's one value, or every latent's."""
        return {"baseline": float(self.baseline.flat[0]) if self.is_image else self.baseline.tolist()}

    def chunks(self, total: int, size: int) -> Iterator[slice]:
        """Cut the work into pieces of bounded memory, and report each."""
        for part in slices(total, size):
            self.report(part.start, total)
            yield part
        self.report(total, total)

    def to_maps(self, values: Tensor) -> Floats:
        """[K, ...] attributions as NumPy, with an image's channels summed."""
        return (values.sum(1) if self.is_image else values).detach().cpu().numpy()


@dataclass(frozen=True)
class Maps:
    values: Floats  # [K, H, W] or [K, L]
    parameters: dict[str, Any] = field(default_factory=dict)
    base_values: Floats | None = None  # [K], where the values should add up to the output minus these


def arrays_on(device: torch.device | None) -> ArrayLibrary:
    """Altered inputs are made on the device, so that no batch of them has to cross to it.

    On a CPU NumPy makes them, because PyTorch's threads would spin on, and slow ONNX Runtime's next pass.
    """
    import torch

    is_host = torch.device(device or "cpu").type == "cpu"
    return ON_HOST if is_host else ArrayLibrary(partial(torch.as_tensor, device=device), torch.where)


def slices(total: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, total)) for start in range(0, total, size))


def random_stream(seed: int, purpose: str) -> np.random.Generator:
    """A generator of its own for each use, so that a map does not depend on what else was asked for."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])
