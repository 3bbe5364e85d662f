"""Where weights come from: a name on Hugging Face, or a path."""

import re
from pathlib import Path

_HUB_NAME = re.compile(r"[\w.-]+/[\w.-]+")
_WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".onnx")


def is_hub_name(source: str) -> bool:
    return bool(_HUB_NAME.fullmatch(source)) and not source.endswith(_WEIGHT_SUFFIXES) and not Path(source).exists()


def origin_of(source: str) -> str:
    """The source's name for the manifest, which holds no local path."""
    return source if is_hub_name(source) else Path(source).absolute().name
