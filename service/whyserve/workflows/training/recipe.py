"""Recipes: everything about a training run but its data."""

import re
import tomllib
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from whyserve.core.errors import ConfigurationError, describe, quoted
from whyserve.core.storage.text import read_text
from whyserve.core.types import Values
from whyserve.datasets.stack import ImageStack
from whyserve.images.preprocessing import Preprocessing
from whyserve.model.bundle.architecture import Architecture
from whyserve.model.bundle.catalogue import RECIPE_FILE, shipped
from whyserve.model.bundle.manifest import DEFAULT_CONCEPTS, MOST_CONCEPTS
from whyserve.workflows.input_choices import InputChoices

_SIDE = 64


class Recipe(Architecture, InputChoices):
    """docs/training.md describes each key."""

    description: str = ""
    credit: str = ""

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

    flip: Literal["none", "horizontal", "both"] = "none"
    rotate: float = Field(default=0.0, ge=0, le=180)
    shift: float = Field(default=0.0, ge=0, le=0.5)
    zoom: float = Field(default=0.0, ge=0, le=1)
    shear: float = Field(default=0.0, ge=0, le=1)
    contrast: float = Field(default=0.0, ge=0, le=1)

    calibrate: bool = True
    concepts: int = Field(default=DEFAULT_CONCEPTS, ge=0, le=MOST_CONCEPTS)
    references: Literal["images", "decoded"] = "decoded"  # With no decoder, they are images in any case.
    reference_count: int = Field(default=100, gt=0, le=1000)
    samples: int = Field(default=200, gt=0, le=10_000)
    baseline: float | None = None  # None: the low end of the input's range
    occlusion_window: int | None = Field(default=None, gt=0)
    occlusion_stride: int | None = Field(default=None, gt=0)
    occlusion_baseline: float | None = None  # None: its middle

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
        if min(size) < 32 or max(size) > 256:
            raise ValueError("Bad recipe key 'size': a side is from 32 to 256")
        if any(each is not None and not low <= each <= high for each in (self.baseline, self.occlusion_baseline)):
            raise ValueError(f"baseline and occlusion_baseline lie in the input's range, from {low:g} to {high:g}")
        if self.encoder != "cnn" and self.neighbours > 3:
            raise ValueError("a ResNet takes 3 neighbours at most")
        if self.encoder == "cnn" and 2 ** len(self.widths) > min(size):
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
        return self.preprocessing_for(self.wanted_size or (_SIDE, _SIDE), channels, images, background=self.background)

    def stack(self) -> ImageStack:
        return ImageStack(self.preprocessing(), may_be_grey=not self.channels and self.neighbours == 1)

    @property
    def architecture(self) -> Architecture:
        return Architecture(**self.model_dump(include=set(Architecture.model_fields)))


def read_recipe(name_or_file: str | Path, overrides: Sequence[str] = ()) -> Recipe:
    """A shipped recipe or a TOML file, with `key=value` overrides applied."""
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
    try:
        return Recipe(**values)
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
