"""Sums of many gradients of one class, by ONNX Runtime. `Readout.gradients` is the plain definition."""

import threading
from collections.abc import Callable

import numpy as np
import onnx
import torch
from torch import Tensor

from whyserve.explain.readout import Readout
from whyserve.model.bundle.manifest import ENCODER, HEAD
from whyserve.model.bundle.reading import Bundle
from whyserve.model.engines.backward import with_gradient
from whyserve.model.engines.worker_pool import cpu_workers
from whyserve.model.session import Graph

# Folded weights round differently, which tips a few ReLUs. That shows in one gradient, and evens out in a sum.
FEWEST_POINTS = 32
_TOLERANCE = 0.03  # of the norm of one gradient
_LINEAR = {"Gemm", "Identity", "Flatten"}


class GradientGraph:
    """It is built when it is first needed, so as not to slow a start, and trusted only once it matches PyTorch."""

    def __init__(self, bundle: Bundle) -> None:
        # They are read now, because the bundle's folder may be replaced before the graph is needed.
        self._files = {name: bundle.read(name) for name in (ENCODER, HEAD)}
        self._shape, self._lock = bundle.manifest.input.shape, threading.Lock()
        self._graph: Graph | None = None

    def readout_for(self, plain: Readout) -> Readout | None:
        """Only for one logit under a linear head, whose gradient at the encoder's output is the same everywhere."""
        if plain.latents or len(plain.classes) != 1 or plain.activation:
            return None
        with self._lock:
            if self._files:
                self._graph, self._files = self._build(plain), {}
        return _GraphReadout(plain, self._graph) if self._graph else None

    def _build(self, plain: Readout) -> Graph | None:
        shape = self._shape
        point = torch.from_numpy(np.random.default_rng(0).random((1, 1, *shape), np.float32)), torch.ones(1, 1)
        try:
            if not {node.op_type for node in onnx.load_from_string(self._files[HEAD]).graph.node} <= _LINEAR:
                return None
            threads = max(1, torch.get_num_threads() // cpu_workers())
            graph = Graph(with_gradient(self._files[ENCODER], shape), threads=threads)
            found = _GraphReadout(plain, graph).gradients(*point)
        except Exception:  # An operator has no rule, or ONNX Runtime refuses the result.
            return None
        expected = plain.gradients(*point)
        return graph if (found - expected).norm() < _TOLERANCE * expected.norm() else None


class _GraphReadout(Readout):
    def __init__(self, plain: Readout, graph: Graph) -> None:
        super().__init__(plain.encoder, plain.head, plain.classes, [], None)
        self._graph = graph
        with torch.enable_grad():
            self._seed = self.basis(torch.zeros(1, graph.last_input_width, requires_grad=True))[0][0].numpy()

    def gradients(self, points: Tensor, shares: Tensor, check_cancelled: Callable[[], None] = lambda: None) -> Tensor:
        rows = []
        for point in points.flatten(0, 1):
            check_cancelled()
            rows.append(torch.from_numpy(self._graph.run_with_spare(point[None].contiguous().numpy(), self._seed)[0]))
        return torch.einsum("gm,gm...->g...", shares, torch.cat(rows).unflatten(0, shares.shape))[None]
