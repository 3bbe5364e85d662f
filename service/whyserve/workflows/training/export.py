"""Networks to the files of a bundle."""

import io
import warnings
from collections.abc import Callable

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from whyserve.core.errors import BundleError
from whyserve.model.bundle.manifest import ENCODER, HEAD, WEIGHTS
from whyserve.model.nets.built_in import BuiltInNetwork
from whyserve.model.session import Graph

OPSET = 17
CHECKED_BATCH_SIZES = (1, 2, 17)
_TOLERANCE = 1e-4  # of the largest output, or of 1 if that is larger


def export(network: BuiltInNetwork, images: Tensor) -> dict[str, bytes]:
    """Both graphs and the weights. The graphs are checked on these [N, C, H, W] images, repeated if few."""
    network.eval().place(torch.device("cpu"))
    images = images.cpu()[torch.arange(max(CHECKED_BATCH_SIZES)) % len(images)]
    with torch.no_grad():
        latents = network.encoder(images)
    files = {
        ENCODER: to_onnx(network.encoder, images, "image", "latent"),
        HEAD: to_onnx(network.head, latents, "latent", "logits"),
    }
    check_graph(files[ENCODER], network.encoder, images, ENCODER)
    check_graph(files[HEAD], network.head, latents, HEAD)
    state = {name: value.clone(memory_format=torch.contiguous_format) for name, value in network.state_dict().items()}
    return {**files, WEIGHTS: safetensors.torch.save(state)}


def to_onnx(module: nn.Module, example: Tensor, input_name: str, *output_names: str, fold: bool = True) -> bytes:
    """The module's graph, with a dynamic batch axis."""
    stream = io.BytesIO()
    with warnings.catch_warnings():
        # The newer exporter is many times slower, and writes local paths into the graph.
        warnings.simplefilter("ignore", DeprecationWarning)
        # Shapes that the trace fixes are fixed for good, and callers check the graph against the module.
        warnings.simplefilter("ignore", torch.jit.TracerWarning)  # type: ignore[attr-defined]
        torch.onnx.export(
            module,
            (example[:2].clone(),),
            stream,  # type: ignore[arg-type]
            input_names=[input_name],
            output_names=list(output_names),
            dynamic_axes={name: {0: "batch"} for name in (input_name, *output_names)},
            opset_version=OPSET,
            do_constant_folding=fold,
            dynamo=False,
        )
    return stream.getvalue()


def check_graph(model: bytes, module: Callable[[Tensor], Tensor], inputs: Tensor, filename: str) -> None:
    """Refuse a graph that does not compute what the module does, at each checked batch size."""
    graph = Graph(model)
    for size in CHECKED_BATCH_SIZES:
        with torch.no_grad():
            expected = module(inputs[:size]).numpy()
        error = np.abs(graph(inputs[:size].numpy()) - expected).max()
        if not error <= _TOLERANCE * max(1.0, np.abs(expected).max()):
            raise BundleError(
                f"{filename} differs from PyTorch by {error:.2g} at batch size {size}, so no bundle was "
                "written. Try the versions of torch and onnxruntime in constraints.txt."
            )
