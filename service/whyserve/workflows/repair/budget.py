"""How much work a repair does. It is counted and not timed, so that the same input gives the same model."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from whyserve.model.bundle.manifest import Manifest
from whyserve.workflows.shortcuts.search import searched_count

BATCH = 16  # pairs
_UNIT = 1e12  # multiply-adds, which two CPU cores do in about ten seconds
_GPU_FACTOR = 30
_UNKNOWN_SIZE = 4e9  # that of a ResNet-50
_STORED_VALUES = 2**28
_FEWEST_STEPS, _MOST_STEPS = 120, 800
_HEAD_SHARE = 0.05  # of the work that deeper layers get
_TRAINING_PASSES = 2 * 3 * BATCH  # in a step: each member of a pair goes forward once, and back at twice that cost


@dataclass(frozen=True)
class Budget:
    """The counts are of scans."""

    unit: float
    pairs: int
    examined: int  # in each view, of the test part. Half as many choose the stage.
    measured: int  # for the calibration, and for the card
    profiled: int  # for the out-of-distribution warning and the latents
    concepts: int

    @classmethod
    def of(cls, manifest: Manifest, device: torch.device) -> "Budget":
        unit = _UNIT * (_GPU_FACTOR if device.type == "cuda" else 1)

        def count(units: float, fewest: int, most: int) -> int:
            return int(np.clip(units * unit / (manifest.multiply_adds or _UNKNOWN_SIZE), fewest, max(fewest, most)))

        return cls(
            unit,
            pairs=count(2.5, 200, min(2400, _STORED_VALUES // (2 * math.prod(manifest.input.shape)))),
            examined=count(0.6, 100, searched_count(manifest.input)),
            measured=count(0.8, 200, 2000),
            profiled=count(0.4, 120, 500),
            concepts=count(0.8, 150, 2000),
        )

    @property
    def largest_stage(self) -> float:
        """In multiply-adds."""
        return 4 * self.unit / _TRAINING_PASSES / _FEWEST_STEPS

    def steps(self, multiply_adds: int, is_head: bool) -> int:
        affordable = _FEWEST_STEPS * self.largest_stage * (_HEAD_SHARE if is_head else 1) / max(1, multiply_adds)
        return int(np.clip(affordable, _FEWEST_STEPS, _MOST_STEPS))
