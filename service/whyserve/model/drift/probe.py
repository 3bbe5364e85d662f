"""What is measured of each scan to watch for drift. It all comes from the pass that classifies the scan."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from whyserve.core.results import PredictResult
from whyserve.core.settings import Device
from whyserve.core.types import Floats
from whyserve.images.preprocessing import Preprocessing
from whyserve.images.sample import Sample
from whyserve.model.bundle.manifest import CONCEPTS, ENCODER, FeatureLayer, Signal
from whyserve.model.bundle.reading import Bundle
from whyserve.model.classifier import Classifier
from whyserve.model.novelty import feature_rows, with_mean_outputs
from whyserve.model.session import Graph

_EARLY_LAYERS = 2  # of those that the out_of_distribution warning reads
_FLOOR = 1e-4  # keeps the logarithm of a flat image's detail finite

Key = tuple[str, int | None]  # a signal's `measure` and `index`


class Measurement(NamedTuple):
    stratum: int  # the predicted class
    values: dict[Key, Any]  # a number, a vector of features, or True. An answer that was not given is absent.

    def of(self, signal: Signal) -> Any:
        return self.values.get((signal.measure, signal.index), False)


class Probe:
    """A bundle's classifier, which also measures. Without a `concept_tensor`, it measures no concepts."""

    def __init__(self, bundle: Bundle, device: Device, concept_tensor: str | None) -> None:
        self._manifest = manifest = bundle.manifest
        graph, self._has_concepts = with_mean_outputs(bundle.read(ENCODER), manifest.novelty_tensors), False
        if concept_tensor and manifest.concepts:
            dictionary, self._has_concepts = safetensors.numpy.load(bundle.read(CONCEPTS)), True
            graph += _concept_output(concept_tensor, manifest.concepts.layer, dictionary)
        self.classifier = Classifier(bundle, device, Graph(graph, device))

    def __call__(self, samples: Sequence[Sample]) -> list[tuple[PredictResult, Measurement]]:
        outputs = self.classifier.outputs(np.stack([each.values for each in samples]))
        concepts = outputs.pop().reshape(len(samples), -1) if self._has_concepts else np.empty((len(samples), 0))
        layers = {"texture": outputs[1 : 1 + _EARLY_LAYERS], "anatomy": outputs[1 + _EARLY_LAYERS :]}
        features = {name: feature_rows(means) for name, means in layers.items() if means}
        found = []
        for at, (sample, result) in enumerate(zip(samples, self.classifier.predict(samples, outputs), strict=True)):
            values: dict[Key, Any] = {
                (name, None): each for name, each in looks(sample.values, self._manifest.input).items()
            }
            values |= {(name, None): rows[at] for name, rows in features.items()}
            values |= {("concept", index): amount for index, amount in enumerate(concepts[at].tolist())}
            found.append((result, Measurement(result.prediction.index, values | self._answers(result))))
        return found

    def _answers(self, result: PredictResult) -> dict[Key, Any]:
        prediction = result.prediction
        if prediction.values:
            return {("value", index): value for index, value in enumerate(prediction.values.values())}
        given: dict[Key, Any] = {("answer", self._manifest.labels.index(each)): True for each in prediction.answered}
        return given | {("unsure", None): any(each.code == "uncertain" for each in result.warnings)}


def looks(values: Floats, steps: Preprocessing) -> dict[str, float]:
    """The mean and the median of an input, and its sharpness; of a volume, those of its middle slice.

    Sharpness compares the finest diagonal detail of a Haar pyramid with the next coarser. Noise raises it too.
    """
    planes = steps.by_rows(values)
    grey = steps.to_unit((planes[:, planes.shape[1] // 2] if steps.is_volumetric else planes).mean(0))
    found, details = {"brightness": float(grey.mean()), "midtone": float(np.median(grey[::2, ::2]))}, []
    for _ in range(2):
        grey = grey if min(grey.shape) > 1 else np.zeros((2, 2))
        rows, columns = (side // 2 * 2 for side in grey.shape)
        a, b, c, d = (grey[y:rows:2, x:columns:2] for y in (0, 1) for x in (0, 1))
        details.append(math.log(np.abs(a - b - c + d).mean() / 4 + _FLOOR))
        grey = (a + b + c + d) / 4
    return found | {"sharpness": details[0] - details[1]}


def _concept_output(tensor: str, layer: FeatureLayer, dictionary: dict[str, Floats]) -> bytes:
    """What to append to a graph for one more output: each concept's code, ReLU(P·A + b), as its mean over the image."""
    import onnx
    from onnx.helper import make_node

    axes, name = 1 if layer.layout == "tokens" else len(layer.grid), "whyserve/concepts/{}".format
    order = range(axes + 2) if layer.layout == "channels_first" else [0, axes + 1, *range(1, axes + 1)]
    weights = {"projection": dictionary["projection"][(..., *[None] * axes)], "bias": dictionary["bias"]}
    graph = (more := onnx.ModelProto()).graph
    graph.initializer.extend(onnx.numpy_helper.from_array(each, name(key)) for key, each in weights.items())
    if layer.layout == "tokens":  # Only the patches count, and not a class token.
        patches = np.arange(-math.prod(layer.grid), 0, dtype=np.int64) - layer.trailing_tokens
        graph.initializer.append(onnx.numpy_helper.from_array(patches, name("places")))
        graph.node.append(make_node("Gather", [tensor, name("places")], [tensor := name("patches")], axis=1))
    graph.node.extend(
        [
            make_node("Transpose", [tensor], [name("features")], perm=list(order)),
            make_node("Conv", [name("features"), *map(name, weights)], [name("sums")]),
            make_node("Relu", [name("sums")], [name("codes")]),
            make_node("GlobalAveragePool", [name("codes")], [name("means")]),
        ]
    )
    graph.output.append(onnx.ValueInfoProto(name=name("means")))
    return more.SerializeToString()
