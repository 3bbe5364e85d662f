"""How unlike the training images an image is: a Mahalanobis distance between the network's mean activations.

Bundles of format 1, those with few images, and graphs that show no layer, use the pixels' statistics.
"""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from whyserve.core.types import Floats
from whyserve.images.display import eight_bit
from whyserve.model.session import Graph

Rank = Literal[3, 4, 5]  # [N, tokens, C], or [N, C, *grid]
Tensors = dict[str, Rank]

_LAYERS = 5
_CHANNELS = 96  # of each layer. More would need more images to estimate their covariance.
_ACTIVATIONS = {"BatchNormalization", "Relu", "Clip", "LeakyRelu", "HardSwish"}


def choose_tensors(model: bytes, image: Floats) -> Tensors:
    """Evenly spaced through the graph: early layers know the texture, and late ones the anatomy.

    Empty for a graph with no layer that can be read. `image` is any batch that it takes.
    """
    import onnx

    graph = (parsed := onnx.load_from_string(model)).graph
    names: list[str] = []
    for node in graph.node:
        if node.op_type in _ACTIVATIONS and node.input[0] in names:  # Reading between them would undo their fusion.
            names[names.index(node.input[0])] = node.output[0]
        elif node.op_type in ("Conv", "LayerNormalization"):
            names.append(node.output[0])
    kinds = {node.output[0]: node.op_type for node in graph.node}
    count = len(graph.output)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    probe = Graph(parsed.SerializeToString())
    usable: list[tuple[str, Rank]] = []
    for name, values in zip(names, probe.outputs(image)[count:], strict=True):
        rank: Rank = 3 if kinds[name] == "LayerNormalization" else 5 if image.ndim == 5 else 4
        if values.ndim == rank and values.dtype.kind == "f" and len(values) == len(image):
            usable.append((name, rank))
    picks = np.unique(np.linspace(0, len(usable) - 1, min(_LAYERS, len(usable))).round().astype(int))
    return dict(usable[at] for at in picks)


def with_mean_outputs(model: bytes, tensors: Tensors) -> bytes:
    """The graph, with each tensor's mean over its positions as a further output."""
    if not tensors:
        return model
    import onnx

    graph = (more := onnx.ModelProto()).graph
    for name, rank in tensors.items():
        source, mean = name if rank > 3 else f"{name}/channels_first", f"{name}/mean"
        if rank == 3:
            graph.node.append(onnx.helper.make_node("Transpose", [name], [source], perm=[0, 2, 1]))
        graph.node.append(onnx.helper.make_node("GlobalAveragePool", [source], [mean]))
        graph.output.append(onnx.ValueInfoProto(name=mean))
    return model + more.SerializeToString()  # Messages merge.


def feature_rows(means: list[Floats]) -> Floats:
    """Those outputs as [N, F]. A root makes the long tail of a ReLU's means more like a Gaussian's."""
    rows = np.concatenate([each.reshape(len(each), -1)[:, :_CHANNELS] for each in means], 1).astype(np.float64)
    return np.sign(rows) * np.sqrt(np.abs(rows))


FALSE_ALARM_RATE = 0.01
_FEWEST_IMAGES = 20
_FOLDS = 5
_SCALES = 4
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_FLOOR = 1e-3  # a quarter of a grey level: keeps logarithms and spreads off zero


def statistics(image: Floats) -> Floats:
    """Brightness, colour, layout and texture of one image in about [0, 1], as a vector. Slices count as channels."""
    image = image.reshape(-1, *image.shape[-2:])
    pixels = eight_bit(image.clip(0, 1))
    grey = image.mean(0)
    cumulative = np.bincount(pixels.ravel(), minlength=256).cumsum() / pixels.size
    middle = tuple(slice(side // 4, side - side // 4) for side in grey.shape)
    levels = [*image.mean((1, 2)), *np.searchsorted(cumulative, _QUANTILES) / 255, grey[middle].mean()]
    energies = [grey.std(), grey.mean(0).std(), grey.mean(1).std(), np.abs(image - grey).mean()]
    for _ in range(_SCALES):  # the three detail bands of a Haar pyramid
        grey = grey if min(grey.shape) > 1 else np.zeros((2, 2))  # A small image has no detail at the coarsest scales.
        rows, columns = (side // 2 * 2 for side in grey.shape)
        a, b, c, d = (grey[y:rows:2, x:columns:2] for y in (0, 1) for x in (0, 1))
        energies += [np.abs(band).mean() / 4 for band in (a - b + c - d, a + b - c - d, a - b - c + d)]
        grey = (a + b + c + d) / 4
    return np.concatenate([levels, np.log(np.array(energies, float) + _FLOOR)])


@dataclass(frozen=True)
class Gaussian:
    """The training images' features, or statistics."""

    mean: Floats  # [F]
    whitening: Floats  # [F, F]

    @classmethod
    def fit(cls, rows: Floats) -> Self:
        from sklearn.covariance import ledoit_wolf  # Only training pays for this import.

        mean, spread = rows.mean(0), rows.std(0) + _FLOOR
        covariance = ledoit_wolf((rows - mean) / spread)[0] + _FLOOR * np.eye(len(mean))
        return cls(mean, np.linalg.inv(np.linalg.cholesky(covariance)) / spread)

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]]) -> Self:
        return cls(arrays["novelty_mean"], arrays["novelty_whitening"])

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"novelty_mean": self.mean, "novelty_whitening": np.ascontiguousarray(self.whitening)}

    def distance(self, rows: Floats) -> Floats:
        """[..., F] to [...]"""
        # Not by BLAS, whose threads then spin for a tenth of a second and take the cores from the model.
        return np.linalg.norm(np.einsum("...f,gf->...g", rows - self.mean, self.whitening), axis=-1)


def calibrate(rows: Floats, groups: NDArray[Any] | None) -> tuple[Gaussian, float] | None:
    """Fit [N, F] rows, and find the distance that 1% of unseen groups' images exceed.

    Returns None where there are too few images or groups to tell.
    """
    members = np.arange(len(rows)) if groups is None else np.unique(groups, return_inverse=True)[1]
    if len(rows) < _FEWEST_IMAGES or members.max() + 1 < _FOLDS:
        return None
    threshold = np.quantile(held_out_distances(rows, members), 1 - FALSE_ALARM_RATE, method="higher")
    return Gaussian.fit(rows), float(threshold)


def held_out_distances(rows: Floats, groups: NDArray[Any]) -> Floats:
    """Each row's distance from a fit that has seen none of its group. The groups are numbered from 0."""
    distances, folds = np.empty(len(rows)), groups % _FOLDS
    for fold in range(_FOLDS):
        distances[folds == fold] = Gaussian.fit(rows[folds != fold]).distance(rows[folds == fold])
    return distances
