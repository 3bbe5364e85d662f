"""What a user says of a model's input, in an import's flags or a recipe's keys, and the `Preprocessing` it means."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from whyserve.core.errors import ConfigurationError, describe
from whyserve.core.types import Values
from whyserve.images.preprocessing import MonaiStep, Preprocessing, size_after
from whyserve.images.preprocessing.monai import read_steps
from whyserve.images.preprocessing.spatial import LoadImage
from whyserve.images.preprocessing.step import Range

T = TypeVar("T")

_HOUNSFIELD = (-1000.0, 1000.0)  # assumed where the steps keep the file's units, and no images show their range
_RANGE_IMAGES = 64


class InputChoices(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    size: tuple[Annotated[int, Field(ge=8, le=1024)], ...] | None = Field(default=None, min_length=2, max_length=3)
    channels: PositiveInt | None = None
    window: tuple[float, PositiveFloat] | None = None  # centre and width
    preprocess: tuple[MonaiStep, ...] | None = None
    neighbours: int = Field(default=1, ge=1, le=15)

    @field_validator("size", "window", mode="before")
    @classmethod
    def _listed(cls, value: Any, info: ValidationInfo) -> Any:
        """A flag's text, or a list. One side stands for a square."""
        values = value.split(",") if isinstance(value, str) else None if value is None else np.ravel(value).tolist()
        return values * 2 if values and len(values) == 1 and info.field_name == "size" else values

    @field_validator("preprocess", mode="before")
    @classmethod
    def _steps(cls, value: Any) -> Any:
        is_read = isinstance(value, tuple) and all(isinstance(each, MonaiStep) for each in value)
        return value if value is None or is_read else read_steps(value)

    @model_validator(mode="after")
    def _do_not_clash(self) -> Self:
        if self.size and len(self.size) > 2:
            raise ValueError("A size of three axes is a 3-D network's, and whyserve explains 2-D images")
        if self.window and self.preprocess is not None:
            raise ValueError("Give window or preprocess. Among the steps, a window is ScaleIntensityRange")
        if not self.neighbours % 2 or (self.neighbours > 1 and self.channels not in (None, self.neighbours)):
            raise ValueError("neighbours is an odd number, and the network has a channel for each")
        if self.neighbours == 1 and self.channels not in (None, 1, 3):
            raise ValueError("channels is 1 or 3, unless neighbours fills them with adjacent slices")
        return self

    @property
    def wanted_size(self) -> tuple[int, ...] | None:
        """What was given, or else what the steps make of every image."""
        if self.size or not self.preprocess:
            return self.size
        sides = _explaining(lambda: size_after(self.preprocess or (), 2))
        return tuple(filter(None, sides)) if all(sides) else None

    def preprocessing_for(
        self, size: Sequence[int], channels: int, images: Values | None = None, **picture: Any
    ) -> Preprocessing:
        """`images` are inputs that it has made, and `picture` has the options of `Preprocessing.for_pictures`."""
        if self.preprocess is None:
            return _explaining(
                lambda: Preprocessing.for_pictures(
                    size, channels, window=self.window, neighbours=self.neighbours, **picture
                )
            )
        span: Range | None = None
        for step in self.preprocess:
            span = step.range_after(span)
        if span is None and images is not None:
            low, high = np.quantile(images[:: max(1, len(images) // _RANGE_IMAGES)], [0.005, 0.995]).tolist()
            span = (low, high) if low < high else None
        steps, span = (LoadImage(), *self.preprocess), (min(span), max(span)) if span else _HOUNSFIELD
        return _explaining(
            lambda: Preprocessing(steps=steps, size=size, channels=channels, neighbours=self.neighbours, range=span)
        )


def _explaining(make: Callable[[], T]) -> T:
    try:
        return make()
    except ValueError as error:
        raise ConfigurationError(
            describe(error, "setting") if isinstance(error, ValidationError) else f"{error}."
        ) from None
