"""From what the user names to the importer that reads it."""

import contextlib
import json
from pathlib import Path
from typing import Any

from whyserve.core.errors import ConfigurationError
from whyserve.model.bundle.origins import is_hub_name
from whyserve.model.nets.pretrained import PUBLISHED_WEIGHTS, hub_file
from whyserve.workflows.importing.graph import import_graph, read_graph
from whyserve.workflows.importing.settings import Imported, ImportSettings
from whyserve.workflows.importing.timm_models import import_timm
from whyserve.workflows.importing.transformers_models import import_transformers
from whyserve.workflows.importing.weights import import_weights

_CONFIG = "config.json"


def read_classifier(source: str, settings: ImportSettings) -> Imported:
    """An .onnx file, a ResNet's weights file, or a hub name or folder of transformers or timm."""
    if source.lower().endswith(".onnx"):
        return import_graph(read_graph(Path(source)), settings)
    config, path = _config(source), Path(source)
    if "model_type" in config:
        return import_transformers(str(path.parent) if path.is_file() else source, settings)
    if isinstance(config.get("architecture"), str):
        return import_timm(source, config, settings)
    return import_weights(source, settings)


def _config(source: str) -> dict[str, Any]:
    """What was published with the weights. Beside a file of another name, it may be about something else."""
    path = Path(source)
    with contextlib.suppress(ConfigurationError, ValueError, OSError):
        beside = path.with_name(_CONFIG) if path.name in PUBLISHED_WEIGHTS else path / _CONFIG
        config = json.loads((hub_file(source, _CONFIG) if is_hub_name(source) else beside).read_bytes())
        return config if isinstance(config, dict) else {}
    return {}
