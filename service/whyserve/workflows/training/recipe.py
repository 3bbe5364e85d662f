"""Recipes: everything about a training run but its data."""

import re
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from whyserve.core.types import Rows
from whyserve.datasets.stack import SpooledStack
from whyserve.images.preprocessing import Preprocessing
from whyserve.model.bundle.architecture import MOST_LATENTS, Architecture
from whyserve.model.bundle.manifest import DEFAULT_CONCEPTS, MOST_CONCEPTS
from whyserve.model.bundle.origins import origin_of
from whyserve.workflows.input_choices import InputChoices

Flip = Literal["none", "horizontal", "both", "all"]


class Recipe(InputChoices):
    """The keys that every kind of model has. docs/training.md describes each."""

    usual_side: ClassVar[int]
    largest_side: ClassVar[int]

    description: str = ""
    credit: str = ""

    dimensions: Literal[2, 3] | None = None  # None: as the size or the steps say, and else 2
    background: float = Field(default=0.0, ge=0, le=1)
    group_pattern: str | None = None
    test_fraction: float = Field(default=0.2, ge=0, le=0.5)
    validation_fraction: float = Field(default=0.1, ge=0, le=0.4)
    split_seed: int = Field(default=0, ge=0)
    join_copies: bool = True

    alpha: float = Field(default=1.0, ge=0)
    beta: float = Field(default=4.0, ge=0)
    gamma: float = Field(default=1.0, ge=0)
    gamma_warmup_steps: int = Field(default=200, ge=0)
    localisation: float = Field(default=1.0, ge=0)

    seed: int = Field(default=0, ge=0)
    epochs: int = Field(default=30, gt=0)
    max_steps: int | None = Field(default=None, gt=0)
    batch_size: int = Field(default=64, ge=2)
    learning_rate: float = Field(default=1e-3, gt=0)
    weight_decay: float = Field(default=1e-4, ge=0)
    clip: float | None = Field(default=None, gt=0)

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
        if (max(size) < 16 if steps.is_volumetric else min(size) < 32) or max(size) > self.largest_side:
            raise ValueError(
                f"Bad recipe key 'size': a side is from 32 to {self.largest_side}. A volume's longest is from 16 to 256"
            )
        if any(each is not None and not low <= each <= high for each in (self.baseline, self.occlusion_baseline)):
            raise ValueError(f"baseline and occlusion_baseline lie in the input's range, from {low:g} to {high:g}")
        if max(self.occlusion_window or 0, self.occlusion_stride or 0) > max(size):
            raise ValueError("occlusion_window and occlusion_stride must not exceed size")
        if self.occlusion_stride and self.occlusion_stride > (self.occlusion_window or 0):
            raise ValueError("occlusion_stride needs an occlusion_window at least as large")
        return self

    def preprocessing(self, images: Rows | None = None) -> Preprocessing:
        """`images` are the training inputs, which settle what the recipe leaves open: the channels, and the range."""
        channels = images.shape[1] if images is not None else self.channels or max(3, self.neighbours)
        axes = self.dimensions or self.stated_axes or 2
        return self.preprocessing_for(
            self.wanted_size(axes) or (self.usual_side,) * axes, channels, images, background=self.background
        )

    def for_manifest(self) -> dict[str, Any]:
        """A manifest holds no local path."""
        values = self.model_dump(mode="json")
        return values | {"pretrained": values["pretrained"] and origin_of(values["pretrained"])}

    def stack(self) -> SpooledStack:
        return SpooledStack(self.preprocessing(), may_be_grey=not self.channels and self.neighbours == 1)


class BuiltInRecipe(Recipe, Architecture):
    """One of whyserve's own networks, trained whole."""

    usual_side, largest_side = 64, 256

    pretrained: str | None = None
    supervision: float = Field(default=0.0, ge=0)
    head_steps: int = Field(default=2000, gt=0)
    head_batch_size: int = Field(default=128, ge=2)
    head_learning_rate: float = Field(default=1e-3, gt=0)

    @model_validator(mode="after")
    def _fits_its_input(self) -> Self:
        size = (steps := self.preprocessing()).size
        if self.encoder != "cnn" and not is_picture(steps):
            raise ValueError("a ResNet is 2-D, and takes 3 neighbours or sequences at most")
        if self.encoder == "cnn" and not steps.is_volumetric and 2 ** len(self.widths) > min(size):
            raise ValueError(f"{len(self.widths)} widths halve a size of {min(size)} to nothing; list fewer")
        if self.encoder == "cnn" and self.pretrained:
            raise ValueError("pretrained weights need encoder = 'resnet18' or 'resnet50', or else no encoder key")
        return self

    @property
    def architecture(self) -> Architecture:
        return Architecture(**self.model_dump(include=set(Architecture.model_fields)))


class PretrainedRecipe(Recipe):
    """A backbone from Hugging Face, whose patches are pooled by attention."""

    usual_side, largest_side = 224, 1024

    pretrained: str = Field(min_length=1)
    latents: int = Field(default=10, ge=0, le=MOST_LATENTS)
    depth: float = Field(default=0.6, gt=0, le=1)
    views: int | None = Field(default=None, gt=0, le=64)  # None: more of a small data set
    folds: int = Field(default=5, ge=2, le=20)
    tuned_blocks: int = Field(default=0, ge=0)
    tuning_epochs: int = Field(default=10, gt=0)
    tuning_learning_rate: float = Field(default=1e-4, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _validates_by_folds(cls, values: Any) -> Any:
        """Cross-validation needs no validation part. Fine-tuning is too slow to repeat for each fold."""
        return values if values.get("tuned_blocks") else {"validation_fraction": 0, **values}

    @model_validator(mode="after")
    def _fits_its_input(self) -> Self:
        if not is_picture(self.preprocessing()):
            raise ValueError("a pretrained backbone is 2-D, and takes 1 or 3 channels. Use another recipe, such as cnn")
        return self


def is_picture(steps: Preprocessing) -> bool:
    """Whether a network that was made for photographs can take this input."""
    return not steps.is_volumetric and steps.parts in (1, 3)
