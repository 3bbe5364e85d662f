"""MONAI's intensity transforms, in NumPy. The arguments have MONAI's names and defaults."""

import math
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from whyserve.core.types import Floats, slices
from whyserve.images.preprocessing.step import Range, Stage, Step
from whyserve.images.readers.base import ReadOptions

_STANDARD_SCORES = (-3.0, 3.0)
_BLOCK = 2**20


class _Intensity(Step):
    channel_wise: bool = False

    def apply(self, stage: Stage, options: ReadOptions) -> Stage:
        if self.channel_wise:
            values = np.stack([self.scale(channel, at) for at, channel in enumerate(stage.values)])
        else:
            values = self.scale(stage.values, None)
        return stage._replace(values=values.astype(np.float32, copy=False))

    def scale(self, values: Floats, channel: int | None) -> Floats:
        raise NotImplementedError


class ScaleIntensity(_Intensity):
    """Stretches the image's own min and max to a range, or else multiplies by 1 + factor."""

    kind: Literal["ScaleIntensity"] = Field(default="ScaleIntensity", alias="_target_")
    minv: float | None = 0.0
    maxv: float | None = 1.0
    factor: float | None = None

    def scale(self, values: Floats, channel: int | None) -> Floats:
        if self.minv is None and self.maxv is None:
            return values * (1 + (self.factor or 0))
        if (low := values.min()) == (high := values.max()):
            return values if self.minv is None else values * self.minv
        start, end = _target(self.minv, self.maxv)
        return _mapped(values, (low, high), (start, end))

    def range_after(self, values: Range | None) -> Range | None:
        if self.minv is None and self.maxv is None:
            return values and (values[0] * (1 + (self.factor or 0)), values[1] * (1 + (self.factor or 0)))
        return _target(self.minv, self.maxv)


class _ToRange(_Intensity):
    b_min: float | None = None
    b_max: float | None = None
    clip: bool = False

    def _linear(self, values: Floats, source: Range, b_min: float | None, b_max: float | None) -> Floats:
        if source[0] == source[1]:
            return values - source[0] + (b_min or 0)
        scaled = _mapped(values, source, _target(b_min, b_max))
        return np.clip(scaled, b_min, b_max, out=scaled) if self.clip else scaled

    def range_after(self, values: Range | None) -> Range:
        return _target(self.b_min, self.b_max)


class ScaleIntensityRange(_ToRange):
    kind: Literal["ScaleIntensityRange"] = Field(default="ScaleIntensityRange", alias="_target_")
    a_min: float
    a_max: float

    def scale(self, values: Floats, channel: int | None) -> Floats:
        return self._linear(values, (self.a_min, self.a_max), self.b_min, self.b_max)

    @property
    def expected_range(self) -> Range:
        return min(self.a_min, self.a_max), max(self.a_min, self.a_max)


class ScaleIntensityRangePercentiles(_ToRange):
    kind: Literal["ScaleIntensityRangePercentiles"] = Field(default="ScaleIntensityRangePercentiles", alias="_target_")
    lower: float = Field(ge=0, le=100)
    upper: float = Field(ge=0, le=100)
    relative: bool = False

    def scale(self, values: Floats, channel: int | None) -> Floats:
        low, high = np.percentile(values, [self.lower, self.upper]).tolist()
        if not self.relative:
            return self._linear(values, (low, high), self.b_min, self.b_max)
        start, end = _target(self.b_min, self.b_max)
        return self._linear(values, (low, high), *(start + (end - start) * at / 100 for at in (self.lower, self.upper)))


class NormalizeIntensity(_Intensity):
    """(value - subtrahend) / divisor, which are by default the image's own mean and standard deviation."""

    kind: Literal["NormalizeIntensity"] = Field(default="NormalizeIntensity", alias="_target_")
    subtrahend: float | tuple[float, ...] | None = None
    divisor: float | tuple[float, ...] | None = None
    nonzero: bool = False

    @model_validator(mode="after")
    def _has_lists_only_by_channel(self) -> Self:
        if not self.channel_wise and any(np.size(each) > 1 for each in (self.subtrahend, self.divisor) if each):
            raise ValueError("a subtrahend or a divisor for each channel needs channel_wise")
        return self

    def scale(self, values: Floats, channel: int | None) -> Floats:
        if self.nonzero and not values.any():
            return values
        given = (self.subtrahend, self.divisor)
        own = _mean_and_deviation(values[values != 0] if self.nonzero else values) if None in given else (0, 1)
        subtrahend, divisor = (
            measured if stated is None else float(np.take(stated, channel or 0, mode="clip"))
            for stated, measured in zip(given, own, strict=True)
        )
        scaled = values - subtrahend
        scaled /= divisor or 1
        if self.nonzero:
            scaled[values == 0] = 0
        return scaled

    def range_after(self, values: Range | None) -> Range:
        if values is None or self.subtrahend is None or self.divisor is None:
            return _STANDARD_SCORES
        ends = (np.reshape(values, (2, 1)) - self.subtrahend) / np.where(np.equal(self.divisor, 0), 1, self.divisor)
        return float(ends.min()), float(ends.max())

    @property
    def expected_range(self) -> Range | None:
        if self.subtrahend is None or self.divisor is None:
            return None
        mean, spread = float(np.mean(self.subtrahend)), 2 * abs(float(np.mean(self.divisor)))
        return mean - spread, mean + spread


def _mapped(values: Floats, source: Range, target: Range) -> Floats:
    """The line through the two ranges' ends. It works in place on one copy, since a volume is large."""
    scaled = values - source[0]
    scaled /= source[1] - source[0]
    scaled *= target[1] - target[0]
    scaled += target[0]
    return scaled


def _mean_and_deviation(values: Floats) -> tuple[float, float]:
    """In double precision, a block at a time. NumPy's `std` would hold all the differences at once."""
    flat, mean = values.ravel("K"), float(values.mean(dtype=np.float64))
    squares = sum(np.square(flat[part].astype(np.float64) - mean).sum() for part in slices(flat.size, _BLOCK))
    return mean, math.sqrt(squares / flat.size)


def _target(low: float | None, high: float | None) -> Range:
    """MONAI leaves values in [0, 1] unless it has both ends."""
    return (0.0, 1.0) if low is None or high is None else (low, high)
