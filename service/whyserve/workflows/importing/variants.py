"""Signs that a file's weights are of a ResNet variant. Those below have a plain one's tensors, name for name."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from whyserve.core.errors import quoted
from whyserve.model.nets.checkpoints import Inert

_VARIANT_NAME = re.compile(r"resnet[_-]?(blur|aa)|resnet\d+_?lpf\d|anti[_-]?alias", re.IGNORECASE)
_NAMING_KEYS = {"arch", "architecture", "model", "model_name", "backbone"}
# Arguments of torchvision's and timm's ResNets that change no weight, and their plain values.
_PLAIN_VALUES: dict[str, tuple[Any, ...]] = {
    "aa_layer": (),
    "act_layer": ("relu",),
    "global_pool": ("avg",),
    "gp": ("avg",),
    "output_stride": (32,),
    "replace_stride_with_dilation": ([False] * 3, (False,) * 3),
}
_DEEPEST = 4


def variant_signs(saved: Any, source: str) -> Iterator[str]:
    """`saved` is all that the file holds."""
    if _VARIANT_NAME.search(Path(source).name):
        yield "its name is an anti-aliased ResNet's"
    for key, value in _entries(saved, _DEEPEST):
        is_named = key in _NAMING_KEYS and isinstance(value, str) and _VARIANT_NAME.search(value)
        if is_named or (key in _PLAIN_VALUES and _is_changed(key, value)):
            yield f"it was saved with {key} = {quoted(value)}" if not isinstance(value, type) else f"it sets {key}"
        # A state_dict lists its modules, even those with no weights. The blur follows the max pooling.
        if any(module.endswith("maxpool.1") for module in getattr(value, "_metadata", ())):
            yield "its max pooling is followed by a blur"


def _is_changed(key: str, value: Any) -> bool:
    if isinstance(value, type | Inert):  # Which class it was is not known, and any aa_layer is a change.
        return key == "aa_layer"
    return isinstance(value, str | int | list | tuple) and bool(value) and value not in _PLAIN_VALUES[key]


def _entries(value: Any, depth: int, key: str = "") -> Iterator[tuple[str, Any]]:
    yield key, value
    inside = value.state if isinstance(value, Inert) else value
    if depth and isinstance(inside, dict):
        for name, each in inside.items():
            yield from _entries(each, depth - 1, str(name))
