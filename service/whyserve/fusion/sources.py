"""Source maps, prepared for fusion."""

from dataclasses import dataclass

import numpy as np

from whyserve.schema.arrays import Floats


@dataclass(frozen=True)
class Sources:
    """The maps that have something to say, each as a column of [pixels, sources]."""

    names: list[str]
    visible: Floats  # clipped at 0 and scaled to [0, 1], as in the paper
    signed: Floats  # scaled to a mean magnitude of 1
    shape: tuple[int, ...]
    dropped: list[str]  # constant once clipped


def rescale(values: Floats) -> Floats:
    """Stretch to [0, 1]. A constant becomes 0."""
    spread = np.ptp(values)
    return (values - values.min()) / spread if spread else np.zeros_like(values)


def gather(maps: dict[str, Floats]) -> Sources:
    """From signed [H, W] maps, by name."""
    kept = {name: values.astype(np.float64).ravel() for name, values in maps.items() if np.ptp(values.clip(0))}
    return Sources(
        names=list(kept),
        visible=np.array([rescale(values.clip(0)) for values in kept.values()]).T.copy(),
        signed=np.array([values / np.abs(values).mean() for values in kept.values()]).T.copy(),
        shape=next(iter(maps.values())).shape,
        dropped=[name for name in maps if name not in kept],
    )
