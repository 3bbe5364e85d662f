"""What a bundle needs for the out_of_distribution warning."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from whyserve.core.types import Progress, as_floats, silent
from whyserve.datasets.dataset import Dataset
from whyserve.model import novelty
from whyserve.model.classifier import in_batches
from whyserve.model.features import Tensors, choose_tensors, feature_rows, with_mean_outputs
from whyserve.model.session import Graph

_FEWEST_FOR_FEATURES = 100  # Fewer cannot give the covariance of hundreds of channels.


class Novelty(NamedTuple):
    arrays: dict[str, NDArray[Any]]
    threshold: float | None
    tensors: Tensors


def fit_novelty(encoder: bytes, data: Dataset | None, most: int, progress: Progress = silent) -> Novelty:
    """On up to `most` of the images. With too few, there is no threshold."""
    if data is None:
        return Novelty({}, None, {})
    sample = data.select(np.random.default_rng(0).permutation(len(data))[:most])
    tensors = choose_tensors(encoder, as_floats(sample.images[:1])) if len(sample) >= _FEWEST_FOR_FEATURES else {}
    if tensors:
        graph = Graph(with_mean_outputs(encoder, tensors))
        rows = in_batches(lambda images: feature_rows(graph.outputs(images)[1:]), sample.images, progress, "Profiling")
    else:
        rows = np.array([novelty.statistics(image) for image in sample.images])
    fitted = novelty.calibrate(rows, sample.groups)
    return Novelty({}, None, {}) if fitted is None else Novelty(fitted[0].arrays(), fitted[1], tensors)
