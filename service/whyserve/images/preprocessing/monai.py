"""Steps from MONAI's notation: a JSON list of transforms, a MONAI bundle's inference.json, or a `Compose`.

All three are read as data. No expression is evaluated, and MONAI is never imported.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from enum import Enum
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from whyserve.core.errors import ConfigurationError, describe, quoted
from whyserve.core.storage.text import read_text
from whyserve.images.preprocessing import MonaiStep

_STEPS: dict[str, type[MonaiStep]] = {step.__name__: step for step in get_args(MonaiStep)}
_ARGUMENTS = {name for step in _STEPS.values() for name in step.model_fields}
_LOADING = ("LoadImage", "EnsureChannelFirst", "EnsureType", "ToTensor")  # Every list does what these do.
# Arguments that change no value, and the only values of some others that whyserve repeats.
_IRRELEVANT = re.compile(
    r"_\w+_|keys|allow_missing_keys|meta_key\w*|(start|end)_coord_key|source_key|image_only|ensure_channel_first|"
    r"simple_keys|overwriting|prune_meta_\w+|expanduser|strict_check|channel_dim|data_type|device|wrap_sequence|"
    r"track_meta|ensure_same_shape"
)
_PLAIN = {
    "dtype": r"(\$?(np|numpy|torch)\.|<class 'numpy\.)?(None|float|float32|float64|double)('>)?",
    "reader": r"None|(?i:(itk|nibabel|nrrd|pydicom|pil)reader)",
    "select_fn": r"(\$[\w.]+\.|<function )is_positive( at \w+>)?",
    "labels": r"None|\W*L\W+R\W+P\W+A\W+I\W+S\W*",
    **dict.fromkeys(("lazy", "scale_extent", "recompute_affine", "return_coords"), "False|None"),
}
# In a dictionary form, these may have a value for each key.
_BY_KEY = ("mode", "padding_mode", "align_corners", "dtype", "scale_extent", "anti_aliasing", "anti_aliasing_sigma")
# Arguments of MONAI's readers that change the order of the axes or the values, with their defaults by reader.
_READERS: dict[str, dict[str, Any]] = {
    "ITKReader": {"reverse_indexing": False, "affine_lps_to_ras": True},
    "PydicomReader": {"swap_ij": True, "affine_lps_to_ras": True},
    "NibabelReader": {"as_closest_canonical": False},
    "NrrdReader": {"index_order": "F", "affine_lps_to_ras": True},
    "PILReader": {"reverse_indexing": True, "converter": None},
}
_DEEPEST = 32


def read_steps(given: Any) -> list[MonaiStep]:
    """The steps from a JSON file's path, from what such a file holds, or from MONAI's own objects."""
    if isinstance(given, str | os.PathLike):
        try:
            given = json.loads(read_text(Path(given), ConfigurationError))
        except (ValueError, RecursionError) as error:
            raise ConfigurationError(f"{os.fspath(given)} is not valid JSON: {error}.") from None
    listed = given
    if isinstance(given, Mapping) and "_target_" not in given:
        listed = next((given[key] for key in ("preprocessing", "pre_transforms", "transforms") if key in given), None)
    transforms = list(_flattened(listed, given, _DEEPEST))
    if not transforms:
        raise ConfigurationError(
            "The preprocessing lists no step. Give MONAI's transforms, or a bundle's inference.json."
        )
    image = next((_listed(arguments["keys"])[0] for _, arguments in transforms if arguments.get("keys")), None)
    return [step for name, arguments in transforms if (step := _step(name, arguments, image))]


def _flattened(item: Any, root: Any, depth: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each transform's name and arguments."""
    item = _resolved(item, root, depth)
    if isinstance(item, Mapping) and str(item.get("_disabled_")).lower() != "true":
        name = str(item.get("_target_")).rpartition(".")[2]
        if name == "Compose" and not item.get("lazy"):
            yield from _flattened(item.get("transforms"), root, depth - 1)
        else:
            yield name, dict(item)
    elif isinstance(item, list | tuple):
        for each in item:
            yield from _flattened(each, root, depth - 1)
    elif isinstance(item, str):
        raise _expression("The list of steps", item)
    elif type(item).__name__ == "Compose" and not item.lazy:
        yield from _flattened(item.transforms, root, depth - 1)
    elif item is not None and not isinstance(item, Mapping):
        is_monai = type(item).__module__.startswith("monai.")
        name, found = type(item).__name__, _attributes(item)
        if step := _STEPS.get(name.removesuffix("d")) or _STEPS.get(name):  # What it wraps has arguments of its own.
            found = {key: value for key, value in found.items() if key in step.model_fields or key not in _ARGUMENTS}
        yield name if is_monai else f"{type(item).__module__}:{name}", found


def _resolved(value: Any, root: Any, depth: int) -> Any:
    """The value, with each `@name` or `%name` replaced by what the file holds under that name."""
    if not depth:
        raise ConfigurationError("The preprocessing is nested too deeply, or refers to itself.")
    if isinstance(value, str) and re.fullmatch(r"[@%]\w+((#|::)\w+)*", value):
        found = root
        try:
            for part in re.split("#|::", value[1:]):
                found = found[int(part) if isinstance(found, list) else part]
        except (LookupError, TypeError, ValueError):
            raise ConfigurationError(f"The preprocessing refers to {quoted(value)}, which its file lacks.") from None
        return _resolved(found, root, depth - 1)
    if isinstance(value, Mapping):
        return {key: each if _is_unread(key) else _resolved(each, root, depth - 1) for key, each in value.items()}
    return [_resolved(each, root, depth - 1) for each in value] if isinstance(value, list | tuple) else value


def _is_unread(key: str) -> bool:
    return key not in ("keys", "source_key", "_disabled_") and bool(_IRRELEVANT.fullmatch(key))


def _attributes(transform: Any) -> dict[str, Any]:
    """An object's arguments. It keeps some in the transforms that it wraps, and its own outrank theirs."""
    own = {name.lstrip("_"): value for name, value in getattr(transform, "__dict__", {}).items()}
    if (defaults := _READERS.get(type(transform).__name__)) is not None:
        return {name: own[name] for name, usual in defaults.items() if own.get(name, usual) != usual}
    found: dict[str, Any] = {}
    for value in (*own.values(), *own.get("readers", ())):
        if type(value).__module__.startswith("monai.") and not isinstance(value, Enum):
            found |= _attributes(value)
    wanted = {"keys", "source_key", *_PLAIN, *_ARGUMENTS}
    return found | {name: _plain(value) for name, value in own.items() if name in wanted} | own.get("kwargs", {})


def _plain(value: Any) -> Any:
    value = value.value if isinstance(value, Enum) else value.tolist() if hasattr(type(value), "tolist") else value
    if isinstance(value, list | tuple):  # MONAI keeps a limit that was not given as [nan].
        return None if len(value) == 1 and value[0] != value[0] else list(map(_plain, value))
    return value


def _step(name: str, arguments: dict[str, Any], image: str | None) -> MonaiStep | None:
    """A transform as a step. None for one that leaves the image's values as they are."""
    base = name if name in (*_STEPS, *_LOADING) else re.sub("(d|D|Dict)$", "", name)
    keys = _listed(arguments.get("keys", image))
    if image not in keys:  # It is for a label or a mask.
        return None
    if base not in (*_STEPS, *_LOADING):
        raise ConfigurationError(
            f"The preprocessing has the step {quoted(name)}, which whyserve does not have. It has "
            f"{', '.join([*_LOADING, *_STEPS])}, and their d forms."
        )
    if arguments.get("source_key", image) != image:
        raise ConfigurationError(
            f"{name} crops by another image than the model's input, which a request does not bring."
        )
    kept = {}
    for key, value in arguments.items():
        if key in _BY_KEY and base != name and isinstance(value, list) and len(value) == len(keys):
            value = value[keys.index(image)]
        if _IRRELEVANT.fullmatch(key) or (key in _PLAIN and re.fullmatch(_PLAIN[key], str(value))):
            continue
        if "$" in json.dumps(value, default=str):
            raise _expression(f"{name}'s {quoted(key)}", value)
        if key in _PLAIN or base in _LOADING:
            raise ConfigurationError(f"whyserve cannot repeat {name} with its {quoted(key)} set to {quoted(value)}.")
        kept["value" if key == "constant_values" else key] = value
    try:
        return None if base in _LOADING else _STEPS[base](**kept)
    except ValidationError as error:
        raise ConfigurationError(f"In the preprocessing step {name}: {describe(error, 'argument')}") from None


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _expression(what: str, value: object) -> ConfigurationError:
    return ConfigurationError(f"{what} is the expression {quoted(value)}, and none is evaluated. Write out its value.")
