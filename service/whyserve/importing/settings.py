"""What the user says about a classifier, and what its importer makes of it."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError, field_validator

from whyserve.bundle.architecture import Architecture
from whyserve.bundle.manifest import DEFAULT_CONCEPTS, MOST_CONCEPTS, FeatureLayer, Lifting, Threshold
from whyserve.errors import ConfigurationError, describe, quoted
from whyserve.imaging.input_spec import Crop, Filter, InputSpec
from whyserve.schema.names import TaskName


class ImportSettings(BaseModel):
    """None leaves the choice to the source. The network gets (pixel in [0, 1] - mean) / std."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    labels: tuple[str, ...] | None = None
    task: TaskName | None = None
    thresholds: tuple[Threshold, ...] | None = None
    size: int | None = Field(default=None, ge=8, le=1024)
    channels: Literal[1, 3] | None = None
    crop: Crop | Literal["none"] | None = None
    resize: Filter | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[PositiveFloat, ...] | None = None
    bgr: bool = False
    layer: str | None = None
    calibrate: bool = True
    concepts: int = Field(default=DEFAULT_CONCEPTS, ge=0, le=MOST_CONCEPTS)
    output_name: str | None = None
    output_kind: Literal["logits", "probabilities"] | None = None

    @field_validator("mean", "std", "thresholds", mode="before")
    @classmethod
    def _numbers(cls, value: Any) -> Any:
        """A flag's text, one number, or an array or tensor of any shape."""
        if isinstance(value, str):
            return value.split(",") if value else None
        if hasattr(value, "flatten"):
            return value.flatten().tolist()
        return [value] if isinstance(value, int | float) else value

    @field_validator("crop", mode="before")
    @classmethod
    def _fraction(cls, value: Any) -> Any:
        return {"fraction": value} if isinstance(value, str | int | float) and value != "none" else value

    @classmethod
    def parse(cls, **values: Any) -> Self:
        try:
            settings = cls(**values)
        except ValidationError as error:
            raise ConfigurationError(describe(error, "option")) from None
        if settings.thresholds and settings.task == "single_label":
            raise ConfigurationError("Thresholds are for a multi-label task. Leave out one of the two.")
        if settings.task is None and (settings.thresholds or len(settings.labels or ()) == 1):
            return settings.model_copy(update={"task": "multi_label"})
        return settings

    def with_published(self, **published: Any) -> Self:
        """What the user left open, filled in from what the model's authors say."""
        return self.parse(**{**published, **{key: value for key, value in self if _is_given(key, value)}})

    def input_spec(self, size: int, channels: int) -> InputSpec:
        crop = None if self.crop == "none" else self.crop
        return InputSpec(size=size, channels=channels, resize=self.resize or "lanczos", crop=crop)


@dataclass(frozen=True)
class Imported:
    spec: InputSpec
    task: TaskName
    classes: int
    files: dict[str, bytes]
    details: dict[str, object]  # how the source was read, for the manifest and the user
    labels: tuple[str, ...] | None
    architecture: Architecture | None = None
    lifted: Lifting | None = None
    feature_layer: FeatureLayer | None = None
    notes: tuple[str, ...] = ()


def _is_given(key: str, value: object) -> bool:
    return value is not None and (key != "bgr" or bool(value))


def per_channel(values: tuple[float, ...], channels: int, flag: str) -> tuple[float, ...]:
    if len(values) not in (1, channels):
        raise ConfigurationError(f"{flag} has {len(values)} values, and the network takes {channels} channels.")
    return values * (channels // len(values))


def unknown_layer(wanted: str, choices: list[str]) -> ConfigurationError:
    some = f"The last ones are {', '.join(list(dict.fromkeys(choices))[-8:])}" if choices else "It has none"
    return ConfigurationError(
        f"--layer {quoted(wanted)} names no spatial feature map that the scores depend on. {some}."
    )
