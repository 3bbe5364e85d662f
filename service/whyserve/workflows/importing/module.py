"""Any PyTorch module to a bundle's graphs, by way of ONNX."""

import copy
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from whyserve.core.errors import ConfigurationError
from whyserve.model.session import Graph
from whyserve.workflows.importing.graph import import_graph
from whyserve.workflows.importing.probes import agree, probe_images
from whyserve.workflows.importing.settings import Imported, ImportSettings
from whyserve.workflows.importing.signature import bag_of_tiles, check_scores, several_inputs
from whyserve.workflows.training.export import to_onnx


class _Scores(nn.Module):
    """A module's scores, taken out of what it returns."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, images: Tensor) -> Tensor:
        found: Any = self.module(images)
        found = getattr(found, "logits", found)
        if isinstance(found, Mapping):
            found = [found["logits"]] if "logits" in found else list(found.values())
        if isinstance(found, list | tuple) and len(found) == 1:
            found = found[0]
        if not isinstance(found, Tensor):
            raise ConfigurationError("The module returns several things. Wrap it in one that returns the class scores.")
        return found


def import_module(module: nn.Module, settings: ImportSettings) -> Imported:
    """`settings` gives the size and the channels. The module is left as it was."""
    axes = settings.stated_axes or (3 if isinstance(module, nn.Module) and _has_3d_layers(module) else 2)
    if not isinstance(module, nn.Module) or not (size := settings.wanted_size(axes)) or not settings.channels:
        raise ConfigurationError("Pass a torch.nn.Module, with its input's size and channels.")
    images = torch.from_numpy(probe_images(settings.preprocessing(size, settings.channels)))
    settings = settings.model_copy(update={"size": size})
    module = getattr(module, "_orig_mod", module)  # What torch.compile made cannot be traced.
    module = module.module if isinstance(module, nn.DataParallel) else module
    with _for_export(module) as network:
        expected = _run(network, images)
        try:
            # Folding a batch norm into its convolution would hide both from --layer, and round differently, which
            # tips some ReLUs. ONNX Runtime folds them for predictions anyway.
            exported = to_onnx(network, images, "image", "scores", fold=False)
        except Exception as error:  # The tracer and each operator's exporter raise their own.
            raise ConfigurationError(f"The module cannot be exported to ONNX: {_first_line(error)}") from error
    _check_export(exported, images, expected)
    imported = import_graph(onnx.load_from_string(exported), settings)
    return replace(imported, details={"network": type(module).__name__, **imported.details})


@contextmanager
def _for_export(module: nn.Module) -> Iterator[_Scores]:
    """The module in evaluation mode and float32 on the CPU, without the fused attention that has no ONNX form."""
    weights = (*module.parameters(), *module.buffers())
    if any(not each.is_cpu or (each.is_floating_point() and each.dtype != torch.float32) for each in weights):
        module = copy.deepcopy(module).to("cpu", torch.float32)
    modes, fused = {layer: layer.training for layer in module.modules()}, torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.no_grad():
            yield _Scores(module).eval()
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)
        for layer, training in modes.items():
            layer.training = training


def _run(network: _Scores, images: Tensor) -> Tensor:
    try:
        scores = network(images.clone())
    except ConfigurationError:
        raise
    except Exception as error:
        if len(needed := _required_arguments(network.module)) > 1:
            raise several_inputs(needed) from None
        if images.ndim == 4 and _has_3d_layers(network):
            raise _needs_three_axes() from None
        if images.ndim == 4 and _takes_a_bag(network, images):
            raise bag_of_tiles() from None
        shape = " x ".join(map(str, images.shape[1:]))
        raise ConfigurationError(f"The module fails on images of {shape}: {_first_line(error)}") from error
    if scores.shape[:1] != images.shape[:1]:
        # A 3-D convolution takes a batch of images for one volume.
        raise _needs_three_axes() if images.ndim == 4 and _has_3d_layers(network) else bag_of_tiles()
    check_scores(tuple(scores.shape[1:]))
    return scores


def _needs_three_axes() -> ConfigurationError:
    return ConfigurationError("This is a 3-D network, so its size has three axes, such as (96, 96, 96).")


def _takes_a_bag(network: _Scores, images: Tensor) -> bool:
    """Whether it runs on [1, tiles, C, H, W]."""
    try:
        network(images[None].clone())
    except Exception:
        return False
    return True


def _required_arguments(module: nn.Module) -> list[str]:
    if isinstance(module, torch.jit.ScriptModule):
        return []
    parameters = inspect.signature(module.forward).parameters.values()
    return [each.name for each in parameters if each.default is each.empty and each.kind < each.VAR_POSITIONAL]


def _has_3d_layers(module: nn.Module) -> bool:
    return any(isinstance(layer, nn.Conv3d) for layer in module.modules())


def _check_export(exported: bytes, images: Tensor, expected: Tensor) -> None:
    """The trace saw the first two images, and keeps whichever way they took at each `if`."""
    try:
        graph = Graph(exported)
        found = np.concatenate([graph(part.numpy()) for part in images.split(2)])
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise ConfigurationError(f"ONNX Runtime cannot run the module's export: {_first_line(error)}") from None
    if expected.isfinite().all() and not agree(found, expected.numpy()):
        raise ConfigurationError(
            "The module's export gives other scores than the module. It may branch on its input's values, or draw "
            "random numbers even after eval(), as in training mode."
        )


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
