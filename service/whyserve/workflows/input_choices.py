"""What a user says of a model's input, in an import's flags or a recipe's keys, and the `Preprocessing` it means."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    ValidationError,
    field_validator,
    model_validator,
)

from whyserve.core.errors import ConfigurationError, describe
from whyserve.core.types import Rows
from whyserve.images.preprocessing import MonaiStep, Preprocessing, SequenceName, size_after
from whyserve.images.preprocessing.monai import read_steps
from whyserve.images.preprocessing.spatial import LoadImage
from whyserve.images.preprocessing.step import Range

T = TypeVar("T")

_HOUNSFIELD = (-1000.0, 1000.0)  # assumed where the steps keep the file's units, and no images show their range
_RANGE_IMAGES = 64
_SMALLEST_SIDE = 8
MOST_CHANNELS = 64


class InputChoices(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    # One side stands for a square or a cube.
    size: tuple[Annotated[int, Field(ge=2, le=1024)], ...] | None = Field(default=None, min_length=1, max_length=3)
    channels: Annotated[int, Field(gt=0, le=MOST_CHANNELS)] | None = None
    sequences: tuple[SequenceName, ...] = ()  # Users give these as `channels`.
    window: tuple[float, PositiveFloat] | None = None  # centre and width
    preprocess: tuple[MonaiStep, ...] | None = None
    neighbours: int = Field(default=1, ge=1, le=15)

    @model_validator(mode="before")
    @classmethod
    def _named_channels(cls, values: Any) -> Any:
        given = values.get("channels")
        if isinstance(given, str) and not given.strip().isdecimal():
            given = [name.strip() for name in given.split(",")]
        return {**values, "channels": len(given), "sequences": given} if isinstance(given, list | tuple) else values

    @field_validator("size", "window", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        """A flag's text, a number or a list."""
        return value.split(",") if isinstance(value, str) else None if value is None else np.ravel(value).tolist()

    @field_validator("preprocess", mode="before")
    @classmethod
    def _steps(cls, value: Any) -> Any:
        is_read = isinstance(value, tuple) and all(isinstance(each, MonaiStep) for each in value)
        return value if value is None or is_read else read_steps(value)

    @model_validator(mode="after")
    def _do_not_clash(self) -> Self:
        if self.size and len(self.size) < 3 and min(self.size) < _SMALLEST_SIDE:
            raise ValueError(f"Bad size: a side is at least {_SMALLEST_SIDE}")
        if self.window and self.preprocess is not None:
            raise ValueError("Give window or preprocess. Among the steps, a window is ScaleIntensityRange")
        if not self.neighbours % 2 or (self.neighbours > 1 and self.channels not in (None, self.neighbours)):
            raise ValueError("neighbours is an odd number, and the network has a channel for each")
        return self

    @property
    def stated_axes(self) -> int | None:
        """2 or 3, if the size, the neighbours or the steps say so."""
        if self.size and len(self.size) > 1:
            return len(self.size)
        if self.neighbours > 1:
            return 2
        fitting = [axes for axes in (2, 3) if _fits(self.preprocess or (), axes)]
        return fitting[0] if len(fitting) == 1 else None

    def wanted_size(self, axes: int) -> tuple[int, ...] | None:
        """What was given, or else what the steps make of every image. `axes` is for a size that does not show them."""
        if self.size or not self.preprocess:
            return self.size and self.size * (axes if len(self.size) == 1 else 1)
        sides = _explaining(lambda: size_after(self.preprocess or (), axes))
        return tuple(filter(None, sides)) if all(sides) else None

    def preprocessing_for(
        self, size: Sequence[int], channels: int, images: Rows | None = None, **picture: Any
    ) -> Preprocessing:
        """`images` are inputs that it has made, and `picture` has the options of `Preprocessing.for_pictures`.

        Channels that are not named, and can be neither grey, colour nor neighbours, are sequences with numbers.
        """
        numbered = [f"channel_{at}" for at in range(channels)] * (channels not in (1, 3, self.neighbours))
        parts: dict[str, Any] = {"neighbours": self.neighbours, "sequences": self.sequences or numbered}
        if self.preprocess is None:
            return _explaining(
                lambda: Preprocessing.for_pictures(size, channels, window=self.window, **parts, **picture)
            )
        span: Range | None = None
        for step in self.preprocess:
            span = step.range_after(span)
        if span is None and images is not None:
            low, high = np.quantile(images[:: max(1, len(images) // _RANGE_IMAGES)], [0.005, 0.995]).tolist()
            span = (low, high) if low < high else None
        steps, span = (LoadImage(), *self.preprocess), (min(span), max(span)) if span else _HOUNSFIELD
        return _explaining(lambda: Preprocessing(steps=steps, size=size, channels=channels, range=span, **parts))


def _fits(steps: Sequence[MonaiStep], axes: int) -> bool:
    try:
        size_after(steps, axes)
    except ValueError:
        return False
    return True


def _explaining(make: Callable[[], T]) -> T:
    try:
        return make()
    except ValueError as error:
        raise ConfigurationError(
            describe(error, "setting") if isinstance(error, ValidationError) else f"{error}."
        ) from None
