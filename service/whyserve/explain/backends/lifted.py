"""The backend of an imported ONNX graph that was lifted to PyTorch."""

import torch

from whyserve.core.errors import ConfigurationError
from whyserve.core.plan import Plan
from whyserve.core.settings import Device
from whyserve.explain.backends.base import Backend
from whyserve.explain.concepts.explainer import ConceptExplainer
from whyserve.explain.differentiable import Differentiable
from whyserve.explain.readout import Readout
from whyserve.model.classifier import Classifier
from whyserve.model.engines.gradient_graph import GradientGraph
from whyserve.model.nets.features import Tap
from whyserve.model.nets.loading import halves_of, load_lifted, load_references

# Of the largest score. The import has checked more closely; this is for another version of PyTorch, or a GPU.
_TOLERANCE = 0.02


class LiftedBackend(Backend):
    def __init__(self, classifier: Classifier, device: Device) -> None:
        super().__init__(classifier, device)
        self._network = network = load_lifted(classifier.bundle, self.device)
        self._references = load_references(classifier.bundle, network, self.device)
        if (scores := classifier.bundle.arrays().get("scores")) is None:  # A migration has made new references.
            scores = classifier.encoder(self._references.cpu().numpy())
        self._reference_scores = self._references.new_tensor(scores)
        image, encoder = self._references[:1].clone().requires_grad_(), network.encoder
        with torch.enable_grad():
            tensors = encoder.trace(image)
        error = (tensors[encoder.output][0] - self._reference_scores[0]).abs().max()
        if not error <= _TOLERANCE * self._reference_scores.abs().max().clamp(min=1):
            raise ConfigurationError(
                f"{self.manifest.name} gives other scores in PyTorch than when it was imported, so its gradients "
                "would be wrong. Try the versions of torch and onnx2fx in constraints.txt."
            )
        self.chunk = self.chunk_for(sum(each.nbytes for each in tensors.values() if each.requires_grad))
        self._graph = GradientGraph(classifier.bundle) if self.device.type == "cpu" else None
        if layer := self.manifest.feature_layer:
            onwards = encoder.onwards(classifier.taps)
            self.tap = Tap(layer, lambda image: encoder.with_tensor(image, layer.name), onwards)
            self.check_tap(self._references[:1])
        if self.manifest.concepts:
            halves = halves_of(network, self.manifest, self.device)
            self.concepts = ConceptExplainer(classifier.bundle, halves, self.device)

    def differentiable(self, classes: list[int], latents: list[int], plan: Plan) -> Differentiable:
        readout = Readout(self._network.encoder, self._network.head, classes, latents, self.activation(plan))
        outputs = readout.from_latents(self._reference_scores).cpu().numpy()
        return Differentiable(readout, self._references, outputs, self.chunk, tap=self.tap, graph=self._graph)
