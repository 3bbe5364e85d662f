"""The backend of whyserve's own architectures, whose weights are in the bundle."""

import torch
from torch import Tensor, nn

from whyserve.core.plan import Plan
from whyserve.core.results import Traversal
from whyserve.core.settings import Device
from whyserve.core.types import Floats
from whyserve.explain.backends.base import LARGEST_CHUNK, Backend
from whyserve.explain.concepts.explainer import ConceptExplainer
from whyserve.explain.differentiable import Differentiable
from whyserve.explain.explicand import Explicand, ReportProgress
from whyserve.explain.readout import Readout
from whyserve.explain.traversals import normal_sweep, quantile_sweep, sigma_sweep, traverse
from whyserve.model.classifier import Classifier
from whyserve.model.engines.cnn.chain import chain_of
from whyserve.model.engines.cnn.transposed import ChainReadout, transposed_kernels
from whyserve.model.engines.gradient_graph import GradientGraph
from whyserve.model.nets.features import last_stage, tap_stage
from whyserve.model.nets.loading import halves_of, load_network, load_references


class NativeBackend(Backend):
    def __init__(self, classifier: Classifier, device: Device) -> None:
        super().__init__(classifier, device)
        self._network = network = load_network(classifier.bundle, self.device)
        self._references = load_references(classifier.bundle, network, self.device)  # [R, C, H, W]
        self.chunk = self.chunk_for(_activation_bytes(network.encoder, self._references[:1]))
        self._reference_latents = torch.cat([network.encoder(part) for part in self._references.split(self.chunk)])
        self._codes = classifier.bundle.arrays().get("codes")
        self._chain = chain_of(network.encoder)
        self._kernels = transposed_kernels(self._chain) if self._chain else []
        layer = self.manifest.feature_layer or last_stage(network.encoder, self.manifest.input)
        self.tap = tap_stage(network.encoder, layer)
        self.check_tap(self._references[:1])
        self._graph = GradientGraph(classifier.bundle) if self.device.type == "cpu" and not self._chain else None
        if self.manifest.concepts:
            halves = halves_of(network, self.manifest, self.device)
            self.concepts = ConceptExplainer(classifier.bundle, halves, self.device)

    def differentiable(self, classes: list[int], latents: list[int], plan: Plan) -> Differentiable:
        network, is_gpu = self._network, self.device.type == "cuda"
        readout = Readout(network.encoder, network.head, classes, latents, self.activation(plan))
        if self._chain:
            readout = ChainReadout(readout, self._chain, self._kernels, is_gpu)
        outputs = readout.from_latents(self._reference_latents).cpu().numpy()
        return Differentiable(readout, self._references, outputs, self.chunk, self._chain, self.tap, self._graph)

    def latents(self, z: Floats, plan: Plan, report: ReportProgress) -> Explicand:
        """The baseline is the references' mean."""
        references, classes = self._reference_latents, list(range(len(self.manifest.labels)))
        readout = Readout(nn.Identity(), self._network.head, classes, [], self.activation(plan))
        return Explicand(
            x=z,
            baseline=references.mean(0).cpu().numpy(),
            outputs=len(classes),
            evaluate=lambda codes: self.class_outputs(codes.numpy(), plan),
            chunk=LARGEST_CHUNK,
            differentiable=Differentiable(readout, references, readout(references).cpu().numpy(), LARGEST_CHUNK),
            report=report,
        )

    def traversals(self, image: Floats, plan: Plan, report: ReportProgress) -> list[Traversal]:
        (mean,), (log_variance,) = self._network.encoder.posterior(self._references.new_tensor(image[None]))
        if plan.traversal_sigmas is not None:
            sweep = sigma_sweep(mean, log_variance, plan.traversal_sigmas, plan.traversal_steps)
        elif self._codes is not None:
            sweep = quantile_sweep(mean.new_tensor(self._codes), plan.traversal_steps)
        else:
            sweep = normal_sweep(self.manifest.latents, plan.traversal_steps).to(mean)
        swept, task = [], self.classifier.task
        for done, index in enumerate(plan.latents):
            report(done, len(plan.latents))
            swept.append(traverse(self._network, task, mean, sweep, index, self.manifest.latents[index]))
        return swept


def _activation_bytes(module: nn.Module, image: Tensor) -> int:
    """What the module's layers put out for one image: a bound on what autograd keeps."""
    sizes: list[int] = []
    leaves = [layer for layer in module.modules() if not list(layer.children())]
    hooks = [layer.register_forward_hook(lambda _, __, output: sizes.append(output.nbytes)) for layer in leaves]
    module(image)
    for hook in hooks:
        hook.remove()
    return sum(sizes)
