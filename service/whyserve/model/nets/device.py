"""Choosing PyTorch's device."""

import re

import torch

from whyserve.core.errors import ConfigurationError
from whyserve.core.settings import Device

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}  # by a weight's number of axes


def torch_device(wanted: Device) -> torch.device:
    """The GPU if it computes, else the CPU. `cuda` never falls back."""
    if wanted == "cpu":
        return torch.device("cpu")
    try:
        torch.ones(1, device="cuda").add(1).item()
    except (AssertionError, RuntimeError) as error:  # A CPU build asserts; a missing driver raises.
        if wanted == "auto":
            return torch.device("cpu")
        raise ConfigurationError(
            f"The device is set to cuda, but PyTorch cannot use a GPU ({str(error).splitlines()[0]}). "
            "Install a CUDA build and driver, or set WHYSERVE_DEVICE=cpu."
        ) from None
    # TF32 keeps 10 bits of mantissa: too few for the graphs and the weights to agree.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.deterministic = True  # One seed gives one answer.
    return torch.device("cuda")


def has_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 itself. Where it is emulated, it is slower than float32."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def to_channels_last(module: torch.nn.Module) -> None:
    """Lay the weights out as convolutions run fastest. `Module.to` cannot, where they have both four and five axes."""
    for weights in (*module.parameters(), *module.buffers()):
        if weights.ndim in _CHANNELS_LAST:
            weights.data = weights.data.to(memory_format=_CHANNELS_LAST[weights.ndim])


def is_out_of_memory(error: Exception) -> bool:
    """ONNX Runtime, cuDNN and cuBLAS say so only in their messages."""
    pattern = r"out of memory|Failed to allocate memory|STATUS_ALLOC_FAILED|DEVICE_ALLOCATION_FAILED"
    return isinstance(error, torch.OutOfMemoryError) or re.search(pattern, str(error)) is not None
