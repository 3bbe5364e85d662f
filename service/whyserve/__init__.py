"""Classify medical images and say why. Research software, not a medical device.

The names in `__all__` are the public Python interface; the modules behind them are not.
"""

import os
from typing import TYPE_CHECKING

from whyserve._version import __version__

if TYPE_CHECKING:
    from whyserve.api.model import Model, load
    from whyserve.api.remote import connect
    from whyserve.core.errors import WhyserveError
    from whyserve.core.results import ExplainResult, PredictResult
    from whyserve.workflows.importing.from_torch import from_torch

# ONNX Runtime reports its use to its maker unless this is set when it is imported. Every entry point comes through
# here first, and its child processes inherit the variable.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__all__ = ["ExplainResult", "Model", "PredictResult", "WhyserveError", "__version__", "connect", "from_torch", "load"]

_HOMES = {
    "ExplainResult": "whyserve.core.results",
    "Model": "whyserve.api.model",
    "PredictResult": "whyserve.core.results",
    "WhyserveError": "whyserve.core.errors",
    "connect": "whyserve.api.remote",
    "from_torch": "whyserve.workflows.importing.from_torch",
    "load": "whyserve.api.model",
}


def __getattr__(name: str) -> object:
    """Import on first use, so that each process pays only for the parts that it runs."""
    from importlib import import_module

    if name not in _HOMES:
        raise AttributeError(f"module 'whyserve' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
