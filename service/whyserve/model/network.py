"""`Network`: a model as explanations run it, with forward passes, gradients and one cut at a feature map.

Only this class chooses an engine, and it notes each choice for the result's provenance:

| Passes | On a CPU | On CUDA |
| --- | --- | --- |
| Forward | `onnxruntime` | `pytorch`; for a black box, `onnxruntime` |
| Gradients | `cnn_backward` for whyserve's own CNN, else `autograd` | The same |
| Occlusion | `cnn_occlusion` for that CNN, else forward passes | The same |
"""

import copy
import math
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from whyserve.core.errors import UnavailableError
from whyserve.core.results import PredictResult
from whyserve.core.types import Floats, ReportProgress, Values, slices
from whyserve.images.sample import Sample
from whyserve.model.classifier import Classifier
from whyserve.model.concepts import StoredConcepts
from whyserve.model.engines.autograd import Autograd
from whyserve.model.engines.cnn import Chain, CnnBackward
from whyserve.model.engines.cnn_occlusion import Occluder
from whyserve.model.engines.worker_pool import Item, Result, cpu_workers, in_order
from whyserve.model.image_pass import ImagePass
from whyserve.model.nets.cut import Cut, as_grid
from whyserve.model.nets.device import has_bfloat16
from whyserve.model.session import Graph
from whyserve.model.tasks import Task

LARGEST_CHUNK = 256
_MOST_PATCHES_PER_IMAGE = 16


class Outputs(NamedTuple):
    """The K values that an explanation follows: these classes' logits or probabilities, then these latents."""

    classes: list[int]
    latents: list[int]
    as_probabilities: bool = False

    @property
    def size(self) -> int:
        return len(self.classes) + len(self.latents)


@dataclass(frozen=True)
class Network:
    """`loading.load_network` makes one of a bundle. Threads may share it, since each explanation works on a copy.

    A black box has only its classifier. Planning refuses the methods that would need more.
    """

    task: Task
    device: torch.device
    chunk: int  # inputs per pass
    classifier: Classifier | None = None
    runs_forward_in_pytorch: bool = True  # If not, forward passes go through the classifier's graphs.
    encoder: nn.Module | None = None
    head: nn.Module | None = None
    decoder: nn.Module | None = None
    references: Tensor | None = None  # [R, ...]: what expected gradients starts from
    reference_latents: Tensor | None = None  # the encoder's output for those
    reference_codes: Tensor | None = None  # what they were decoded from, if they were
    cut: Cut | None = None
    concepts: StoredConcepts | None = None
    chain: Chain | None = None  # the encoder, if it is whyserve's own CNN
    rounds_gradients: bool = False  # The chain's backward convolutions run in bfloat16.
    crossing: int = 0  # So many of the classifier's outputs are the tensors from which the cut can resume.
    first_pass: list[Tensor] | None = None  # those tensors, for the image that is being explained
    engines: set[str] = field(default_factory=set)  # that have run
    kept: list[tuple[Floats, ImagePass]] = field(default_factory=list)  # at most one: see `image_pass`

    def for_sample(self, sample: Sample) -> tuple[PredictResult, "Network"]:
        """The prediction, and a copy for explaining this sample, whose feature map comes from that same pass."""
        assert self.classifier
        if not (self.crossing and isinstance(graph := self.classifier.encoder, Graph)):
            return self.classifier.predict([sample])[0], replace(self, engines={self._forward_engine}, kept=[])
        outputs = graph.run_whole(sample.values[None])
        first_pass = list(map(self.tensor, outputs[-self.crossing :]))
        own = replace(self, first_pass=first_pass, engines={"onnxruntime"}, kept=[])
        return self.classifier.predict([sample], outputs[: -self.crossing])[0], own

    def head_alone(self) -> "Network":
        """The function from the latents to the classes."""
        latents = self.reference_latents
        network = Network(self.task, self.device, LARGEST_CHUNK, encoder=nn.Identity(), head=self.head)
        return replace(network, references=latents, reference_latents=latents, engines=self.engines)

    def with_smaller_chunks(self) -> "Network":
        if self.chunk == 1:
            raise UnavailableError("The GPU's memory is too full for even one image at a time. Retry, or free some.")
        torch.cuda.empty_cache()
        return replace(self, chunk=self.chunk // 2)

    def tensor(self, values: Floats | Tensor) -> Tensor:
        """The values on the network's device and in its precision, copied only if they are not so already."""
        dtype = torch.float32 if self.references is None else self.references.dtype
        return torch.as_tensor(values, dtype=dtype, device=self.device)

    def forward(self, inputs: Floats | Tensor, outputs: Outputs) -> Floats:
        """[N, ...] to [N, K], without gradients."""
        self.engines.add(self._forward_engine)
        if self.runs_forward_in_pytorch or self.classifier is None:
            with torch.no_grad():
                return self._module(outputs)(self.tensor(inputs)).cpu().numpy()
        z = self.classifier.encoder(np.asarray(inputs))
        logits = self.classifier.head(z)
        classes = self.task.scores(logits) if outputs.as_probabilities else logits
        return np.concatenate([classes[:, outputs.classes], z[:, outputs.latents]], 1)

    def at_references(self, outputs: Outputs) -> Floats:
        """[R, K]"""
        assert self.reference_latents is not None
        return self._module(outputs).from_latents(self.reference_latents).cpu().numpy()

    @property
    def can_round_gradients(self) -> bool:
        """Whether `rounds_gradients` saves time here."""
        is_single = self.references is not None and self.references.dtype == torch.float32
        return bool(self.chain) and is_single and self.device.type == "cpu" and has_bfloat16()

    def points_per_pass(self, outputs: Outputs) -> int:
        """A backward pass keeps no activations of its own, so it takes about a quarter of a forward one's memory."""
        points = max(1, min(self.chunk, 4 * self.chunk // self._gradient_engine(outputs).passes_at_once))
        return 2 * points if self.rounds_gradients else points  # Its gradients take half the room.

    def gradients(
        self, points: Tensor, shares: Tensor, outputs: Outputs, check_cancelled: Callable[[], None]
    ) -> Tensor:
        """For each output and group, Σ share · gradient: points [G, M, ...] and shares [G, M] give [K, G, ...]."""
        self.engines.add((engine := self._gradient_engine(outputs)).name)
        return engine.gradients(points, shares, check_cancelled)

    def each(self, function: Callable[[Item], Result], batches: Iterable[Item]) -> Generator[Result, None, None]:
        """`map` over batches of gradients. For whyserve's own CNN on a CPU, each core takes whole batches."""
        return in_order(function, batches, cpu_workers() if self.chain and self.device.type == "cpu" else 1)

    def hookable(self, outputs: Outputs) -> nn.Module:
        """A module for Captum's hooks, which no other explanation runs through. It shares the weights."""
        self.engines.add(Autograd.name)
        module = self._module(outputs)
        return copy.deepcopy(module, {id(each): each for each in (*module.parameters(), *module.buffers())})

    def feature_map(self, image: Floats) -> Tensor:
        """[1, C, *grid]"""
        assert self.cut
        self.engines.add(Autograd.name)
        return (
            as_grid(self.first_pass[0], self.cut.layer)
            if self.first_pass
            else self.cut.features(self.tensor(image[None]))
        )

    def image_pass(self, image: Floats) -> ImagePass:
        """It is made on first use, and kept until `kept` is cleared."""
        encoder = self.encoder
        assert encoder
        self.engines.add(Autograd.name)
        if not (self.kept and self.kept[0][0] is image):
            through = self.cut.through if self.cut else lambda batch: (encoder(batch), [])
            self.kept[:] = [(image, ImagePass(self.tensor(image), through))]
        return self.kept[0][1]

    def input_gradients(self, image: Floats, outputs: Outputs) -> Iterator[Tensor]:
        """Each output's gradient by the input."""
        return (each[0] for each in self.image_pass(image).gradients(self._module(outputs)))

    def feature_gradients(self, image: Floats, outputs: Outputs, at: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
        """For each output, the feature map [C, *grid] of one of the cut's layers, and the output's gradient by it."""
        assert self.cut
        self.engines.add(Autograd.name)
        layer, module = self.cut.layers[at], self._module(outputs)
        gradients: Iterator[Tensor]
        if at:
            whole = self.image_pass(image)
            features, gradients = whole.layers[at], whole.gradients(module, at)
        else:  # The way back ends at the layer, so only the end of the network runs backwards.
            with torch.enable_grad():
                if self.first_pass:
                    z = self.cut.resume(features := self.first_pass[0].detach().requires_grad_(), *self.first_pass[1:])
                else:
                    whole = self.image_pass(image)
                    z, features = whole.encoded, whole.layers[0]
                values = module.from_latents(z)[0].unbind()
            gradients = (torch.autograd.grad(value, features, retain_graph=True)[0] for value in values)
        for gradient in gradients:
            yield as_grid(features.detach(), layer)[0], as_grid(gradient, layer)[0]

    def occluded(
        self, image: Floats, covers: list[Floats], value: float, outputs: Outputs, report: ReportProgress
    ) -> Floats:
        """[windows, K]: the fall in each output as each window is set to the value.

        `covers` has a [positions, side] array for each axis, with 1 where a window at that position covers a pixel.
        """
        counts, found = [len(each) for each in covers], []
        if self.chain:
            self.engines.add("cnn_occlusion")
            window, from_latents = int(covers[0][0].sum()), self._module(outputs).from_latents
            occluder = Occluder(self.chain, self.tensor(image), self.tensor(covers[0].argmax(1)).long(), window, value)
            # A patch is a fraction of an image, so more of them fit in a pass.
            size = self.chunk * min(_MOST_PATCHES_PER_IMAGE, max(1, image[0].size // (2 * window**2)))
            hidden = (
                from_latents(occluder.latents(part)).cpu().numpy() for part in slices(math.prod(counts), size, report)
            )
            return from_latents(occluder.whole).cpu().numpy() - np.concatenate(list(hidden))
        axes = range(1, image.ndim + 1)  # Each mask is [positions, ...], and broadcasts over a batch's other axes.
        masks = [self.place(np.expand_dims(each > 0, [*{*axes} - {at}])) for at, each in enumerate(covers, 2)]
        x = self.place(image)
        for part in slices(math.prod(counts), self.chunk, report):
            places = map(self.place, np.unravel_index(np.arange(part.start, part.stop), counts))
            is_hidden = reduce(and_, (mask[place] for mask, place in zip(masks, places, strict=True)))
            found.append(self.forward(self.where(is_hidden, value, x), outputs))
        return self.forward(image[None], outputs) - np.concatenate(found)

    def place(self, values: Values) -> Any:
        """Where altered inputs are made: on a GPU, so that no batch of them has to cross to it, or else in NumPy.

        On a CPU, PyTorch's threads would spin on after making them, and slow ONNX Runtime's next pass.
        """
        return torch.as_tensor(values, device=self.device) if self.device.type == "cuda" else values

    def where(self, condition: Any, chosen: Any, other: Any) -> Any:
        """`where`, from the library whose arrays `place` gives."""
        return (torch.where if self.device.type == "cuda" else np.where)(condition, chosen, other)

    @property
    def _forward_engine(self) -> str:
        return "pytorch" if self.runs_forward_in_pytorch else "onnxruntime"

    def _module(self, outputs: Outputs) -> Autograd:
        if self.encoder is None or self.head is None:
            raise TypeError("A black box has no gradients.")
        activation = self.task.torch_scores if outputs.as_probabilities else None
        return Autograd(self.encoder, self.head, outputs.classes, outputs.latents, activation)

    def _gradient_engine(self, outputs: Outputs) -> Autograd:
        plain = self._module(outputs)
        if self.chain is None:
            return plain
        return CnnBackward(plain, self.chain, self.device.type == "cuda", self.rounds_gradients)
