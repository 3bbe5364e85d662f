"""An ONNX graph as a PyTorch module. No other module knows the converter, onnx2fx."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cache
from typing import Any

import onnx
import torch
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper
from torch import Tensor, fx, nn

from whyserve.core.types import Floats
from whyserve.model.nets.device import to_channels_last

_MAX_POOLS = {2: nn.MaxPool2d, 3: nn.MaxPool3d}


class LiftError(Exception):
    """The graph has no faithful form in PyTorch. The message ends a sentence, and names the operator."""


class LiftedGraph(nn.Module):
    """A graph with one input and one output, on batches of any size.

    Each ReLU and each max pooling is a module of its own, where DeepLIFT and guided backpropagation find it.
    """

    def __init__(self, serialised: bytes, double: bool = False) -> None:
        from onnx2fx import UnsupportedOpError
        from onnx2fx.graph_builder import GraphBuilder

        super().__init__()
        model = onnx.load_from_string(serialised)
        self.output = model.graph.output[0].name
        self.fixed_batch = model.graph.input[0].type.tensor_type.shape.dim[0].dim_value or None
        operators = {name: node.op_type for node in model.graph.node for name in node.output}
        aliases = _simplify(model.graph)
        for graph in graphs_within(model.graph):
            _widen(graph, TensorProto.FLOAT16, TensorProto.FLOAT)  # Half-precision gradients underflow.
            if double:
                _widen(graph, TensorProto.FLOAT, TensorProto.DOUBLE)
        converted: dict[str, fx.Node] = {}
        try:
            builder = GraphBuilder(model)
            converted = builder.env
            self.graph = builder.build()
        except UnsupportedOpError as error:
            raise LiftError(f"the operator {error.op_type} has no PyTorch form") from None
        except Exception as error:  # Each operator's converter raises its own.
            failed = (node.op_type for node in model.graph.node if node.output[0] not in converted)
            raise LiftError(f"the operator {next(failed, 'at its end')} could not be converted ({error})") from None
        for node in model.graph.node:
            if module := as_module(node):
                call = converted[node.output[0]]
                self.graph.add_submodule(name := f"layer_{node.output[0]}", module)
                call.op, call.target, call.args, call.kwargs = "call_module", name, call.args[:1], {}
        self.graph.recompile()
        self._calls = {name: converted[alias].name for name, alias in aliases.items() if alias in converted}
        self._operators = {self._calls[name]: operators[name] for name in reversed(operators) if name in self._calls}
        to_channels_last(self)
        self.eval()

    def forward(self, inputs: Tensor) -> Tensor:
        return self._run(self.graph, inputs)

    def trace(self, inputs: Tensor) -> dict[str, Tensor]:
        """Every tensor of one pass, by its name in the graph. A fixed batch is filled up with repeats."""
        interpreter = fx.Interpreter(self.graph, garbage_collect_values=False)
        interpreter.extra_traceback = False
        try:
            with _making_tensors_beside(inputs):
                interpreter.run(self._filled(inputs))
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            failed = next(call.name for call in self.graph.graph.nodes if call not in interpreter.env)
            raise LiftError(f"the operator {self._operators.get(failed, failed)} fails in PyTorch ({error})") from error
        found = {call.name: value for call, value in interpreter.env.items() if isinstance(value, Tensor)}
        return {name: found[call] for name, call in self._calls.items() if call in found}

    def with_tensors(self, names: list[str]) -> Callable[[Tensor], tuple[Tensor, list[Tensor]]]:
        """The graph as a function from one image to its output, and to these tensors on the way."""
        nodes = {node.name: node for node in self.graph.graph.nodes}
        start = next(node for node in nodes.values() if node.op == "placeholder")
        part = cache(lambda: self._part([start], *(nodes[self._calls[name]] for name in (self.output, *names))))

        def run(image: Tensor) -> tuple[Tensor, list[Tensor]]:
            with _making_tensors_beside(image):
                output, *tensors = part()(self._filled(image))
            return output, tensors

        return run

    def cut(self, name: str, image: Tensor) -> tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]:
        """The graph up to a tensor, and from there to the end. `image` is any batch of one.

        Where the second part also reads earlier tensors, it gets zeros of their shapes. So it equals the graph only if
        it reads no more than those shapes, which the caller has to check.
        """
        with torch.enable_grad():
            traced = self.trace(image.clone().requires_grad_())
        nodes = {node.name: node for node in self.graph.graph.nodes}
        start = next(node for node in nodes.values() if node.op == "placeholder")
        middle, end = nodes[self._calls[name]], nodes[self._calls[self.output]]
        later = {middle}
        for node in nodes.values():
            if later.intersection(node.all_input_nodes):
                later.add(node)
        shapes = {nodes[self._calls[key]]: value.shape for key, value in traced.items() if value.requires_grad}
        earlier = [node for node in _ancestors(end, {middle, *shapes.keys() - later}) if node in shapes.keys() - later]
        first, second = self._part([start], middle), self._part([middle, *earlier], end)

        def rest(values: Tensor) -> Tensor:
            times, zero = len(values) // (self.fixed_batch or 1), values.new_zeros(())
            # Calling the module itself would print its source where the shapes do not fit, which the caller may try.
            return second.forward(
                values, *(zero.expand(times * shapes[each][0], *shapes[each][1:]) for each in earlier)
            )

        return lambda images: self._run(first, images), lambda values: self._run(rest, values)

    def from_tensors(self, names: list[str], end: str | None = None) -> Callable[..., Tensor]:
        """The graph from these tensors of one pass to a later one, or else to its output."""
        nodes = {node.name: node for node in self.graph.graph.nodes}
        *inputs, output = (nodes[self._calls[name]] for name in (*names, end or self.output))
        part = cache(lambda: self._part(inputs, output))

        def run(*values: Tensor) -> Tensor:
            with _making_tensors_beside(values[0]):
                return part()(*values)

        return run

    def _part(self, inputs: list[fx.Node], output: fx.Node, *earlier: fx.Node) -> fx.GraphModule:
        """With `earlier` nodes, which lie on the way to the output, it returns those after the output."""
        part, needed = fx.Graph(), _ancestors(output, set(inputs))
        copies = {node: part.placeholder(f"input_{at}") for at, node in enumerate(inputs)}
        for node in self.graph.graph.nodes:
            if node in needed and node not in copies:
                copies[node] = part.node_copy(node, copies.__getitem__)
        part.output([copies[each] for each in (output, *earlier)] if earlier else copies[output])
        return fx.GraphModule(self.graph, part)

    def _run(self, graph: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        with _making_tensors_beside(inputs):
            if not self.fixed_batch:
                return graph(inputs)
            return torch.cat([graph(self._filled(part))[: len(part)] for part in inputs.split(self.fixed_batch)])

    def _filled(self, inputs: Tensor) -> Tensor:
        return inputs[torch.arange(self.fixed_batch) % len(inputs)] if self.fixed_batch else inputs


class LiftedSession:
    """Runs a graph as `Graph` does, but in PyTorch. On CUDA, the explainer then has one allocator and one stream."""

    def __init__(self, serialised: bytes, device: torch.device) -> None:
        graph = onnx.load_from_string(serialised).graph
        self._module, self._names = LiftedGraph(serialised).to(device), [each.name for each in graph.output]
        self.input_shape = tuple(each.dim_value for each in graph.input[0].type.tensor_type.shape.dim[1:])
        self.device = device.type

    def __call__(self, batch: Floats) -> Floats:
        return self.outputs(batch)[0]

    @torch.no_grad()
    def outputs(self, batch: Floats, most: int | None = None) -> list[Floats]:
        traces = (self._module.trace(torch.as_tensor(row[None], device=self.device)) for row in batch)
        rows = [[tensors[name][:1] for name in self._names] for tensors in traces]
        return [torch.cat(each).cpu().numpy() for each in zip(*rows, strict=True)]


def as_module(node: NodeProto) -> nn.Module | None:
    """The module that Captum has a rule for, if there is one that computes this node."""
    if node.op_type == "Relu":
        return nn.ReLU()
    if node.op_type != "MaxPool" or len(node.output) > 1:
        return None
    given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    axes = len(kernel := given["kernel_shape"])
    pads = given.get("pads", [0] * 2 * axes)
    is_centred = pads[:axes] == pads[axes:] and not given.get("auto_pad", b"").startswith(b"SAME")
    if axes not in _MAX_POOLS or not is_centred or any(2 * pad > side for pad, side in zip(pads, kernel, strict=False)):
        return None
    strides, dilations = given.get("strides", 1), given.get("dilations", 1)
    return _MAX_POOLS[axes](kernel, strides, pads[:axes], dilations, ceil_mode=bool(given.get("ceil_mode")))


def graphs_within(graph: GraphProto) -> Iterator[GraphProto]:
    """The graph, and the bodies of its branches and loops."""
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        yield from graphs_within(attribute.g)


def _ancestors(node: fx.Node, limits: set[fx.Node]) -> set[fx.Node]:
    """The node and all that it is computed from, back to the limits."""
    found, waiting = set(), [node]
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += [] if node in limits else node.all_input_nodes
    return found


def _making_tensors_beside(inputs: Tensor) -> Any:
    """The converted operators make their shapes and constants on the default device."""
    return inputs.device if inputs.is_cuda else nullcontext()


def _simplify(graph: GraphProto) -> dict[str, str]:
    """Ready the graph for the converter, in place. Returns each tensor's new name.

    The converter writes Python source from the names, so none of the file's own reaches it.
    """
    aliases: dict[str, str] = {}

    def alias(name: str) -> str:
        return name and aliases.setdefault(name, f"t{len(aliases)}")

    for each in graphs_within(graph):
        each.name = "graph"
        each.ClearField("value_info")
        # The converter's time grows with the square of the number of nodes, and half of them can be constants.
        for at, node in reversed(list(enumerate(each.node))):
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                each.initializer.append(node.attribute[0].t)
                each.initializer[-1].name = node.output[0]
                del each.node[at]
        for value in (*each.input, *each.output, *each.initializer):
            value.name = alias(value.name)
        for node in each.node:
            node.name, node.input[:], node.output[:] = "", list(map(alias, node.input)), list(map(alias, node.output))
    return aliases


def _widen(graph: GraphProto, narrow: int, wide: int) -> None:
    """Turn the weights and casts of one element type into another."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(each.t for each in attributes)):
        if tensor.data_type == narrow:
            values = numpy_helper.to_array(tensor).astype(helper.tensor_dtype_to_np_dtype(wide))
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for each in attributes:
        if each.name == "to" and each.i == narrow:
            each.i = wide
