"""Does the score fall when the top concept's place is blanked, more than elsewhere? `python -m studies.blanking`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from scipy.ndimage import gaussian_filter

import whyserve
from whyserve.core.types import Floats, Pixels
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.reading import DatasetLocation, read_dataset
from whyserve.datasets.split import split
from whyserve.datasets.stack import ImageStack
from whyserve.model.metrics.bootstrap import interval
from whyserve.render.figures.patches import OUTLINE_LEVEL, strength

DECOYS = 4
_WHITE = 240


def tissue(scan: Pixels) -> np.ndarray:
    """The bright band of an [H, W] OCT scan, without its white trimcuts."""
    smooth = gaussian_filter(np.where(scan < _WHITE, scan, 0).astype(float), 3)
    return smooth > 0.45 * np.quantile(smooth, 0.99)


def decoy(place: np.ndarray, retina: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As many pixels as the place, outside it, and nearest to a random pixel of the retina."""
    centre = rng.choice(np.argwhere(retina & ~place if (retina & ~place).any() else ~place))
    distances = np.where(place, np.inf, np.hypot(*(np.indices(place.shape) - centre[:, None, None])))
    return (np.argsort(np.argsort(distances, axis=None)) < place.sum()).reshape(place.shape)


def falls(model: whyserve.Model, data: Dataset) -> Floats:
    """[N, 2]: how far the predicted class's logit falls when the place turns black, and when a decoy does."""
    rng, found = np.random.default_rng(0), []
    for (scan,) in data.images:
        result = model.explain(scan, methods="none", fusion="none", concepts=1)
        if result.concepts is None:
            raise SystemExit(f"{model.name} has no concepts.")
        place, index = strength(result.concepts.items[0].values) >= OUTLINE_LEVEL, result.prediction.index
        masks = [place, *(decoy(place, tissue(scan), rng) for _ in range(DECOYS))]
        logits = np.array([each.prediction.logits[index] for each in model.predict([scan * ~mask for mask in masks])])
        found.append(result.prediction.logits[index] - np.array([logits[0], logits[1:].mean()]))
    return np.array(found)


def main(scans: Path, model: Annotated[str, typer.Option(help="A grey model of OCT scans.")] = "retina") -> None:
    """On the test patients of the default split."""
    loaded = whyserve.load(model)
    data = split(read_dataset(DatasetLocation(scans), ImageStack(loaded.preprocessing)), 0.2, 0.1, 0).test
    own, other = falls(loaded, data).T
    groups = np.arange(len(data)) if data.groups is None else data.groups
    low, high = interval(lambda weights: (weights @ own) / (weights @ other), groups)
    print(f"On {len(data)} scans, the logit falls by {own.mean():.2f} at the concept and {other.mean():.2f} elsewhere.")
    print(f"The ratio is {own.mean() / other.mean():.1f} ({low:.1f} to {high:.1f}).")


if __name__ == "__main__":
    typer.run(main)
