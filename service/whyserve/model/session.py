"""ONNX Runtime sessions."""

import contextlib
import logging
import sys
import threading
from functools import cache
from typing import Any

import numpy as np
import onnxruntime

from whyserve.core.errors import ConfigurationError
from whyserve.core.settings import Device, cpu_threads
from whyserve.core.types import Floats

# The package's variable comes too late for a program that imported ONNX Runtime first, and Windows does not read it.
onnxruntime.disable_telemetry_events()

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
# The default search times every convolution algorithm, for each new batch size.
_CUDA_OPTIONS = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}


class Graph:
    """An ONNX graph with one input, whose first output is its answer. All have a batch axis."""

    def __init__(self, model: bytes, device: Device = "cpu", optional_outputs: int = 0, spin: bool = False) -> None:
        """Only `run_whole` gives the last `optional_outputs`. With `spin`, threads stay awake within a run."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = cpu_threads()
        # Idle threads that spin would take the cores from PyTorch and from the other services.
        options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spin)))
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.log_severity_level = 4
        on_gpu = _on_gpu(model, options) if device != "cpu" and _gpu_is_present() else None
        self._session = on_gpu or _session(model, options, [_CPU])
        self.device = "cuda" if on_gpu else "cpu"
        if device == "cuda" and self.device != "cuda":
            raise ConfigurationError(
                "The device is set to cuda, but ONNX Runtime cannot use a GPU. It needs an NVIDIA driver, "
                "CUDA 13, cuDNN 9, and a GPU that its wheel was built for. docs/serving.md lists those. "
                "Otherwise set WHYSERVE_DEVICE=cpu."
            )
        self._input = self._session.get_inputs()[0].name
        batch, *shape = self._session.get_inputs()[0].shape
        self.input_shape = tuple(shape)
        self._fixed_batch = batch if isinstance(batch, int) else None
        names = [each.name for each in self._session.get_outputs()]
        self._outputs, self._buffers = names[: len(names) - optional_outputs], threading.local()

    def __call__(self, batch: Floats) -> Floats:
        return self.outputs(batch)[0]

    def outputs(self, batch: Floats, most: int | None = None) -> list[Floats]:
        """Every output, for a batch of any size. If the graph can, it runs on `most` rows at a time."""
        if (size := self._fixed_batch or self.padded(min(len(batch), most or len(batch)))) == len(batch):
            return self.run_all(batch)
        pieces = [batch[at : at + size] for at in range(0, len(batch), size)]
        # An imported graph may take one batch size only. The last piece is filled up with repeats.
        pieces[-1] = np.resize(pieces[-1], (self._fixed_batch or self.padded(len(pieces[-1])), *batch.shape[1:]))
        return [np.concatenate(parts)[: len(batch)] for parts in zip(*map(self.run_all, pieces), strict=True)]

    def padded(self, count: int) -> int:
        """On CUDA, convolutions are planned anew for each batch size. So batches are filled up to a few sizes."""
        return 1 << (count - 1).bit_length() if self.device == "cuda" else count

    def run(self, batch: Floats) -> Floats:
        """One batch of a size that the graph takes."""
        return self.run_all(batch)[0]

    def run_all(self, batch: Floats) -> list[Floats]:
        batch = np.ascontiguousarray(batch, np.float32)
        return (
            self.run_buffered(batch)
            if self.device == "cuda"
            else self._session.run(self._outputs, {self._input: batch})
        )

    def run_whole(self, batch: Floats) -> list[Floats]:
        """Every output, with the optional ones."""
        return self._session.run(None, {self._input: batch})

    def run_buffered(self, batch: Floats) -> list[Floats]:
        """Run by I/O binding. Each thread keeps a buffer on the device for each batch size, to spare allocations."""
        buffers = vars(self._buffers)
        if (size := str(len(batch))) not in buffers:
            buffers[size] = onnxruntime.OrtValue.ortvalue_from_shape_and_type(batch.shape, np.float32, self.device)
        buffers[size].update_inplace(batch)
        binding = self._session.io_binding()
        binding.bind_ortvalue_input(self._input, buffers[size])
        for name in self._outputs:
            binding.bind_output(name)
        self._session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()


def _session(model: bytes, options: Any, providers: list[Any]) -> Any:
    """With its fall-back, ONNX Runtime would change to the CPU unasked, and say so on the standard output."""
    return onnxruntime.InferenceSession(model, options, providers=providers, enable_fallback=0)


def _on_gpu(model: bytes, options: Any) -> Any:
    """A session that has computed on the GPU, or None. One opens even on a GPU that the wheel has no code for."""
    try:
        session = _session(model, options, [(_CUDA, _CUDA_OPTIONS), _CPU])
        if _CUDA in session.get_providers():  # Where CUDA's libraries are missing, it is left out with no error.
            (given,) = session.get_inputs()
            shape = [side if isinstance(side, int) else 1 for side in given.shape]
            session.run(None, {given.name: np.zeros(shape, np.float32)})
            return session
        cause = "its CUDA provider did not load"
    except Exception as error:  # ONNX Runtime's errors share no base of their own.
        cause = str(error)[:300]
    logging.getLogger("whyserve").warning(f"ONNX Runtime cannot use the GPU: {cause}")
    return None


@cache
def _gpu_is_present() -> bool:
    """The GPU wheel lists CUDA as available even with no GPU, so ask the driver as well."""
    import pynvml

    if _CUDA not in onnxruntime.get_available_providers():
        return False
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
        pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return False
    if count:
        with contextlib.redirect_stdout(sys.stderr):  # What it prints would spoil a command's JSON.
            onnxruntime.preload_dlls()  # finds the CUDA libraries that pip installed with PyTorch
    return bool(count)
