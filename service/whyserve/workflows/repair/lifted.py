"""Training on a lifted ONNX graph, and writing its weights back. The graph's nodes and names stay as they are."""

import onnx
import torch
from onnx import NodeProto, numpy_helper
from torch import Tensor

from whyserve.core.errors import BundleError
from whyserve.model.bundle import manifest as names
from whyserve.model.bundle.operations import multiply_adds_of, with_outputs
from whyserve.model.bundle.reading import Bundle
from whyserve.model.nets.lifted import LiftedGraph
from whyserve.model.session import Graph
from whyserve.workflows.repair.tunable import ALL_LAYERS, HEAD, LAST_LAYERS, Stage, Tunable

_HEAD_SHARE = 0.01  # of the network's multiply-adds
_LAYERS, _PASSED_ON = ("Conv", "Gemm", "MatMul"), ("Identity", "Cast", "Transpose")
_TOLERANCE = 1e-3


class _Graph:
    """One of a bundle's two graphs, with every tensor of one pass."""

    def __init__(self, serialised: bytes, example: Tensor) -> None:
        self._model, self.module = onnx.load_from_string(serialised), LiftedGraph(serialised).to(example.device)
        graph = self._model.graph
        self.nodes, self.input = list(graph.node), graph.input[0].name
        with torch.enable_grad():
            traced = self.module.trace(example.clone().requires_grad_())
        self._varying = {name for name, value in traced.items() if value.requires_grad}
        self._stored = {each.name: each for each in graph.initializer} | {
            node.output[0]: node.attribute[0].t for node in self.nodes if node.op_type == "Constant"
        }
        self._sources = {name: node for node in self.nodes for name in node.output}
        # A constant's traced value is the module's own buffer, so training it changes the module.
        self._buffers = {name: traced[name] for node in self.nodes for name in self._weights_of(node)}
        shapes = {name: list(value.shape) for name, value in traced.items()}
        self.costs = [(multiply_adds_of(node, shapes) or 0) // (self.module.fixed_batch or 1) for node in self.nodes]

    def cuts(self) -> dict[str, int]:
        """The tensors through which all of the input passes, each with the place of the next node."""
        last_use = {
            name: at for at, node in enumerate(self.nodes) if self._varying & {*node.output} for name in node.input
        }
        found, live = {self.input: 0}, {self.input}
        for at, node in enumerate(self.nodes):
            live = {name for name in live | (self._varying & {*node.output}) if last_use.get(name, -1) > at}
            if len(live) == 1 and node.output[0] in live:
                found[node.output[0]] = at + 1
        return found

    def weights(self, start: int = 0) -> list[Tensor]:
        """Of the nodes from this place on. An exporter stores equal tensors once, so an earlier node may share one."""
        earlier, later = (
            dict.fromkeys(name for node in part for name in self._weights_of(node))
            for part in (self.nodes[:start], self.nodes[start:])
        )
        return [self._buffers[name] for name in later if name not in earlier]

    def serialised(self) -> bytes:
        for name, values in self._buffers.items():
            stored = self._stored[name]
            array = values.detach().cpu().numpy().astype(onnx.helper.tensor_dtype_to_np_dtype(stored.data_type))
            stored.CopyFrom(numpy_helper.from_array(array, stored.name))
        return self._model.SerializeToString()

    def _weights_of(self, node: NodeProto) -> list[str]:
        """The stored tensors that a layer multiplies by, and its bias."""
        sources = [self._sources[name].op_type for name in node.input if name in self._sources]
        is_layer = node.op_type in _LAYERS or (node.op_type == "Add" and "MatMul" in sources)
        if not (is_layer and self._varying & {*node.output}):
            return []
        found = []
        for name in node.input:
            while name in self._sources and self._sources[name].op_type in _PASSED_ON:
                name = self._sources[name].input[0]
            found += [name] * (name in self._stored and (node.op_type != "Add" or len(self._stored[name].dims) == 1))
        return found


class TunableLifted(Tunable):
    def __init__(self, bundle: Bundle, examples: Tensor, affordable: float) -> None:
        """`examples` are two inputs on the device. A stage takes up to `affordable` multiply-adds."""
        self._examples, self._encoder = examples, (encoder := _Graph(bundle.read(names.ENCODER), examples[:1]))
        self._encoded = encoder.module(examples)
        self._head = _Graph(bundle.read(names.HEAD), self._encoded[:1])
        # Of the cuts that leave the same weights to train, the last has the least to store.
        cuts = {len(encoder.weights(at)): (name, at) for name, at in encoder.cuts().items()}
        usable = [cut for count, cut in cuts.items() if count]
        self._cuts, self.stages = list[str](), []
        for limit in (min(affordable, _HEAD_SHARE * sum(encoder.costs)), affordable):
            within = [cut for cut in usable if sum(encoder.costs[cut[1] :]) <= limit] or usable[-1:]
            name, stage = next(((name, stage) for name, at in within if (stage := self._stage(name, at))), ("", None))
            if stage and name not in self._cuts:
                self._cuts.append(name)
                self.stages.append(stage if self.stages else stage._replace(name=HEAD))
        if not self.stages:
            raise BundleError(
                f"{bundle.manifest.name} has no convolution or linear layer whose weights can be trained."
            )
        # ONNX Runtime reaches the cuts in half of PyTorch's time.
        self._to_cuts = Graph(
            with_outputs(bundle.read(names.ENCODER), self._cuts), "auto" if examples.is_cuda else "cpu"
        )

    def at_cuts(self, inputs: Tensor) -> list[Tensor]:
        return list(map(inputs.new_tensor, self._to_cuts.outputs(inputs.cpu().numpy())[-len(self._cuts) :]))

    def graphs(self) -> dict[str, bytes]:
        return {names.ENCODER: self._encoder.serialised(), names.HEAD: self._head.serialised()}

    def _stage(self, name: str, at: int) -> Stage | None:
        """None if the rest of the graph does not run from this tensor alone, a scan to each row."""
        encoder, examples = self._encoder, self._examples
        try:
            before, after = encoder.module.cut(name, examples[:1])
            error = (after(before(examples).flip(0)).flip(0) - self._encoded).abs().max()
        except (RuntimeError, IndexError, ValueError):
            return None
        if not error <= _TOLERANCE * self._encoded.abs().max():
            return None
        words = LAST_LAYERS if any(encoder.costs[:at]) else ALL_LAYERS
        weights = [*encoder.weights(at), *self._head.weights()]
        return Stage(words, lambda values: self._head.module(after(values)), weights, sum(encoder.costs[at:]))
