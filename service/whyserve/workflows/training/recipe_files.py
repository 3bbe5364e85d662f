"""Reading a recipe from a file and from overrides, and choosing the default one for a data set."""

import tomllib
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import ValidationError

from whyserve.core.errors import ConfigurationError, describe, quoted
from whyserve.core.storage.text import read_text
from whyserve.datasets.reading import DatasetLocation
from whyserve.datasets.volume_shape import VolumeShape, volume_shape
from whyserve.model.bundle.catalogue import RECIPE_FILE, shipped
from whyserve.workflows.input_choices import InputChoices
from whyserve.workflows.training.recipe import BuiltInRecipe, PretrainedRecipe, Recipe

Choices = TypeVar("Choices", bound=InputChoices)

_VOXELS = 2**16  # of a volume, where no size is given
_BUILT_IN_KEYS = BuiltInRecipe.model_fields.keys() - PretrainedRecipe.model_fields.keys()
_PRETRAINED_KEYS = PretrainedRecipe.model_fields.keys() - BuiltInRecipe.model_fields.keys()


def read_recipe(name_or_file: str | Path, overrides: Sequence[str] = ()) -> Recipe:
    """A shipped recipe or a TOML file, with `key=value` overrides applied."""
    return _recipe(_values(name_or_file, overrides))


def recipe_for(
    source: DatasetLocation,
    name_or_file: str | None,
    overrides: Sequence[str],
    say: Callable[[str], None] = lambda _: None,
) -> Recipe:
    """`read_recipe`, for a model of as many axes as the data has. With no name, it is the default for those."""
    values = _values(name_or_file or "default", overrides)
    choices = _validated(InputChoices, {key: values[key] for key in values.keys() & InputChoices.model_fields.keys()})
    axes = values.get("dimensions") or choices.stated_axes
    found = None if axes == 2 else volume_shape(source, len(choices.sequences), axes == 3)
    if axes != 3 and (found is None or (found.may_be_slices and (name_or_file or choices.size))):
        if not name_or_file and (cause := _needs_cnn(values, choices)):
            say(f"The recipe is cnn, because {cause}.")
            return read_recipe("cnn", overrides)
        return _recipe(values)
    values = {"dimensions": 3, **_values(name_or_file or "default-3d", overrides)}
    if found and not choices.wanted_size(3):
        values["size"] = _reduced(found)
    if found and found.volumes > 1 and not choices.channels:
        values["channels"] = [f"channel_{at}" for at in range(found.volumes)]
    return _recipe(values)


def asks_for_pretrained(overrides: Sequence[str]) -> bool:
    return any(key in ("pretrained", *_PRETRAINED_KEYS) for key, _ in map(_override, overrides))


def _needs_cnn(values: dict[str, Any], choices: InputChoices) -> str | None:
    if keys := sorted(values.keys() & _BUILT_IN_KEYS):
        return f"{keys[0]} is a key of whyserve's own networks"
    return (
        "a pretrained backbone takes 1 or 3 channels"
        if (choices.channels or choices.neighbours) not in (1, 3)
        else None
    )


def _recipe(values: dict[str, Any]) -> Recipe:
    """`pretrained` names a whole backbone, unless `encoder` names a built-in network that it has the weights of."""
    if values.get("pretrained") and "encoder" not in values:
        if foreign := sorted(values.keys() & _BUILT_IN_KEYS):
            raise ConfigurationError(
                f"{foreign[0]} is a key of whyserve's own networks, and pretrained names a backbone, which is 2-D and "
                "needs the recipe default. Leave one of them out."
            )
        return _validated(PretrainedRecipe, values)
    if foreign := sorted(values.keys() & _PRETRAINED_KEYS):
        raise ConfigurationError(f"{foreign[0]} is a key for a pretrained backbone, as in the recipe default.")
    return _validated(BuiltInRecipe, values)


def _reduced(shape: VolumeShape) -> list[int]:
    """The volume's own size, or a smaller one that a laptop can train on. The finest axes are reduced first."""
    sides, step = np.array(shape.sides), min(shape.spacing)
    while (reduced := np.minimum(sides, np.ceil(sides * shape.spacing / step))).prod() > _VOXELS or reduced.max() > 256:
        step *= 1.02
    return reduced.clip(2).astype(int).tolist()


def _values(name_or_file: str | Path, overrides: Sequence[str]) -> dict[str, Any]:
    recipes = shipped(RECIPE_FILE)
    path = recipes.get(str(name_or_file), Path(name_or_file))
    if path.is_dir():
        path /= RECIPE_FILE
    if not path.is_file():
        raise ConfigurationError(f"There is no recipe {name_or_file}. Give a file, or one of {', '.join(recipes)}.")
    try:
        values = tomllib.loads(read_text(path, ConfigurationError))
    except tomllib.TOMLDecodeError as error:
        raise ConfigurationError(f"The recipe {path} is not valid TOML: {error}.") from None
    if isinstance(values.get("preprocess"), str):  # A recipe names the file from its own folder.
        values["preprocess"] = path.parent / values["preprocess"]
    values.update(_override(text) for text in overrides)
    for key in sorted(values.keys() - (known := {*BuiltInRecipe.model_fields, *_PRETRAINED_KEYS})):
        close = get_close_matches(key.lower(), known, n=1)
        hint = f"Did you mean {close[0]}?" if close else "docs/training.md lists the keys."
        raise ConfigurationError(f"Unknown recipe key {quoted(key)}. {hint}")
    return values


def _validated(kind: type[Choices], values: dict[str, Any]) -> Choices:
    try:
        return kind(**values)
    except ValidationError as error:
        raise ConfigurationError(describe(error, "recipe key")) from None


def _override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ConfigurationError(f"Write a recipe override as key=value, not {quoted(text)}.")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:  # A shell has usually taken the quotes off a string.
        return key.strip(), value.strip()
