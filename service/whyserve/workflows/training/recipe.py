"""Recipes: everything about a training run but its data."""

import re
import tomllib
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import numpy as np
from pydantic import Field, ValidationError, field_validator, model_validator

from whyserve.core.errors import ConfigurationError, describe, quoted
from whyserve.core.storage.text import read_text
from whyserve.core.types import Values
from whyserve.datasets.reading import DatasetLocation
from whyserve.datasets.stack import ImageStack
from whyserve.datasets.volume_shape import VolumeShape, volume_shape
from whyserve.images.preprocessing import Preprocessing
from whyserve.model.bundle.architecture import Architecture
from whyserve.model.bundle.catalogue import RECIPE_FILE, shipped
from whyserve.model.bundle.manifest import DEFAULT_CONCEPTS, MOST_CONCEPTS
from whyserve.workflows.input_choices import InputChoices

Choices = TypeVar("Choices", bound=InputChoices)

_SIDE = 64
_VOXELS = 2**16  # of a volume, where no size is given
Flip = Literal["none", "horizontal", "both", "all"]


class Recipe(Architecture, InputChoices):
    """docs/training.md describes each key."""

    description: str = ""
    credit: str = ""

    dimensions: Literal[2, 3] | None = None  # None: as the size or the steps say, and else 2
    background: float = Field(default=0.0, ge=0, le=1)
    group_pattern: str | None = None
    test_fraction: float = Field(default=0.2, ge=0, le=0.5)
    validation_fraction: float = Field(default=0.1, ge=0, le=0.4)
    split_seed: int = Field(default=0, ge=0)

    pretrained: str | None = None
    alpha: float = Field(default=1.0, ge=0)
    beta: float = Field(default=4.0, ge=0)
    gamma: float = Field(default=1.0, ge=0)
    gamma_warmup_steps: int = Field(default=200, ge=0)
    supervision: float = Field(default=0.0, ge=0)
    localisation: float = Field(default=1.0, ge=0)

    seed: int = Field(default=0, ge=0)
    epochs: int = Field(default=30, gt=0)
    max_steps: int | None = Field(default=None, gt=0)
    batch_size: int = Field(default=64, ge=2)
    learning_rate: float = Field(default=1e-3, gt=0)
    weight_decay: float = Field(default=1e-4, ge=0)
    clip: float | None = Field(default=None, gt=0)
    head_steps: int = Field(default=2000, gt=0)
    head_batch_size: int = Field(default=128, ge=2)
    head_learning_rate: float = Field(default=1e-3, gt=0)

    flip: Literal[Flip, "auto"] = "none"
    rotate: float = Field(default=0.0, ge=0, le=180)
    shift: float = Field(default=0.0, ge=0, le=0.5)
    zoom: float = Field(default=0.0, ge=0, le=1)
    shear: float = Field(default=0.0, ge=0, le=1)
    contrast: float = Field(default=0.0, ge=0, le=1)

    calibrate: bool = True
    choose_maps: bool = True
    concepts: int = Field(default=DEFAULT_CONCEPTS, ge=0, le=MOST_CONCEPTS)
    references: Literal["images", "decoded"] = "decoded"  # With no decoder, they are images in any case.
    reference_count: int = Field(default=100, gt=0, le=1000)
    samples: int = Field(default=200, gt=0, le=10_000)
    baseline: float | None = None  # None: the low end of the input's range
    occlusion_window: int | None = Field(default=None, gt=0)
    occlusion_stride: int | None = Field(default=None, gt=0)
    occlusion_baseline: float | None = None  # None: its middle, or for volumes the data's median

    @field_validator("group_pattern")
    @classmethod
    def _captures_one_group(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and re.compile(pattern).groups != 1:
                raise ValueError("it needs one pair of parentheses, around the group's name")
        except re.error as error:
            raise ValueError(f"it is not a regular expression ({error})") from None
        return pattern

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        size, (low, high) = (steps := self.preprocessing()).size, steps.range
        if self.dimensions not in (None, len(size)):
            raise ValueError(f"dimensions is {self.dimensions}, and the size has {len(size)} axes")
        if (max(size) < 16 if steps.is_volumetric else min(size) < 32) or max(size) > 256:
            raise ValueError("Bad recipe key 'size': a side is from 32 to 256. A volume's longest is from 16 to 256")
        if any(each is not None and not low <= each <= high for each in (self.baseline, self.occlusion_baseline)):
            raise ValueError(f"baseline and occlusion_baseline lie in the input's range, from {low:g} to {high:g}")
        if self.encoder != "cnn" and (steps.is_volumetric or steps.parts not in (1, 3)):
            raise ValueError("a ResNet is 2-D, and takes 3 neighbours or sequences at most")
        if self.encoder == "cnn" and not steps.is_volumetric and 2 ** len(self.widths) > min(size):
            raise ValueError(f"{len(self.widths)} widths halve a size of {min(size)} to nothing; list fewer")
        if self.encoder == "cnn" and self.pretrained:
            raise ValueError("pretrained weights need encoder = 'resnet18' or 'resnet50'")
        if max(self.occlusion_window or 0, self.occlusion_stride or 0) > max(size):
            raise ValueError("occlusion_window and occlusion_stride must not exceed size")
        if self.occlusion_stride and self.occlusion_stride > (self.occlusion_window or 0):
            raise ValueError("occlusion_stride needs an occlusion_window at least as large")
        return self

    def preprocessing(self, images: Values | None = None) -> Preprocessing:
        """`images` are the training inputs, which settle what the recipe leaves open: the channels, and the range."""
        channels = images.shape[1] if images is not None else self.channels or max(3, self.neighbours)
        axes = self.dimensions or self.stated_axes or 2
        return self.preprocessing_for(
            self.wanted_size(axes) or (_SIDE,) * axes, channels, images, background=self.background
        )

    def stack(self) -> ImageStack:
        return ImageStack(self.preprocessing(), may_be_grey=not self.channels and self.neighbours == 1)

    @property
    def architecture(self) -> Architecture:
        return Architecture(**self.model_dump(include=set(Architecture.model_fields)))


def read_recipe(name_or_file: str | Path, overrides: Sequence[str] = ()) -> Recipe:
    """A shipped recipe or a TOML file, with `key=value` overrides applied."""
    return _validated(Recipe, _values(name_or_file, overrides))


def recipe_for(source: DatasetLocation, name_or_file: str | None, overrides: Sequence[str]) -> Recipe:
    """`read_recipe`, for a model of as many axes as the data has. With no name, it is the default for those."""
    values = _values(name_or_file or "default", overrides)
    choices = _validated(InputChoices, {key: values[key] for key in values.keys() & InputChoices.model_fields.keys()})
    axes = values.get("dimensions") or choices.stated_axes
    found = None if axes == 2 else volume_shape(source, len(choices.sequences), axes == 3)
    if axes != 3 and (found is None or (found.may_be_slices and (name_or_file or choices.size))):
        return _validated(Recipe, values)
    values = {"dimensions": 3, **_values(name_or_file or "default-3d", overrides)}
    if found and not choices.wanted_size(3):
        values["size"] = _reduced(found)
    if found and found.volumes > 1 and not choices.channels:
        values["channels"] = [f"channel_{at}" for at in range(found.volumes)]
    return _validated(Recipe, values)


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
    for key in sorted(values.keys() - Recipe.model_fields.keys()):
        close = get_close_matches(key.lower(), Recipe.model_fields, n=1)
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
