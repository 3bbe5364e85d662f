"""How long a model's passes take here, which puts the costs of different models' explanations on one scale."""

import time

import numpy as np

from whyserve.model.network import Network, Outputs

_FIXED_SECONDS = 0.01
_MEMORY = 0.8  # the weight that earlier explanations keep when another ends


class DurationEstimator:
    """Seconds per pass of one model: first from a timed pass, then from each explanation that ends."""

    def __init__(self, network: Network, shape: tuple[int, ...]) -> None:
        images, started = np.zeros((min(2, network.chunk), *shape), np.float32), time.perf_counter()
        network.forward(images, Outputs([0], []))
        self._passes = 100.0
        self._seconds = self._passes * (time.perf_counter() - started) / len(images)

    def estimate(self, passes: int) -> float:
        return _FIXED_SECONDS + passes * self._seconds / self._passes

    def learn(self, passes: int, seconds: float) -> None:
        self._passes = _MEMORY * self._passes + passes + 1
        self._seconds = _MEMORY * self._seconds + max(0, seconds - _FIXED_SECONDS)
