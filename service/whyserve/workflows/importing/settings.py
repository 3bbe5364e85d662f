"""What the user says about a classifier, and what its importer makes of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, ValidationError, field_validator

from whyserve.core.errors import ConfigurationError, describe, quoted
from whyserve.core.types import Rows, TaskName
from whyserve.datasets.labels import value_names
from whyserve.images.preprocessing import Preprocessing
from whyserve.images.preprocessing.pictures import Crop, Filter
from whyserve.model.bundle.architecture import Architecture
from whyserve.model.bundle.manifest import DEFAULT_CONCEPTS, MOST_CONCEPTS, FeatureLayer, Lifting, Threshold
from whyserve.workflows.importing.scaling import UNIT, Scaling, check_units, usual_choices
from whyserve.workflows.input_choices import InputChoices

_OF_PICTURES = ("mean", "std", "crop", "resize")


class ImportSettings(InputChoices):
    """None leaves the choice to the source. The network gets (pixel in [0, 1] - mean) / std."""

    labels: tuple[str, ...] | None = None
    task: TaskName | None = None
    thresholds: tuple[Threshold, ...] | None = None
    crop: Crop | Literal["none"] | None = None
    resize: Filter | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[PositiveFloat, ...] | None = None
    bgr: bool = False
    layer: str | None = None
    calibrate: bool = True
    choose_maps: bool = True
    concepts: int = Field(default=DEFAULT_CONCEPTS, ge=0, le=MOST_CONCEPTS)
    output_name: str | None = None
    output_kind: Literal["logits", "probabilities"] | None = None
    checkpoint_key: str | None = None
    unchecked: bool = False
    keep_patient_pixels: bool = False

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
    def parse(cls, **arguments: Any) -> Self:
        """The settings that the user gave, picked from a command's or a function's arguments."""
        settings = cls._validated({name: value for name, value in arguments.items() if name in cls.model_fields})
        if settings.preprocess is not None and (given := [name for name in _OF_PICTURES if getattr(settings, name)]):
            raise ConfigurationError(
                f"What --preprocess gives is the network's input, so --{given[0]} cannot follow it. "
                "Make that one of its steps."
            )
        if settings.thresholds and settings.task not in (None, "multi_label"):
            raise ConfigurationError("Thresholds are for a multi-label task. Leave out one of the two.")
        check_units(settings.mean or UNIT.mean, settings.std or UNIT.std)
        return settings

    @classmethod
    def _validated(cls, values: dict[str, Any]) -> Self:
        try:
            return cls(**values)
        except ValidationError as error:
            raise ConfigurationError(describe(error, "option")) from None

    def with_published(self, **published: Any) -> Self:
        """What the user left open, filled in from what the model's authors say."""
        if self.preprocess is not None:  # The steps replace the authors' preprocessing.
            published = {key: value for key, value in published.items() if key not in _OF_PICTURES}
            published["size"] = self.size or self.wanted_size(self.stated_axes or 2) or published.get("size")
        return self._validated({**published, **{key: value for key, value in self if _is_given(key, value)}})

    @property
    def implied_task(self) -> TaskName | None:
        return self.task or ("multi_label" if self.thresholds or len(self.labels or ()) == 1 else None)

    @property
    def vouches_for_classifier(self) -> bool:
        """Whether the user has said that a single score is a logit, and not a regression's value."""
        return bool(self.task or self.thresholds or self.output_kind or len(self.labels or ()) > 1)

    def scaling(self, channels: int) -> Scaling | None:
        if not (self.mean or self.std):
            return None if self.preprocess is None else UNIT.per_channel(channels)
        scaling = Scaling(self.mean or UNIT.mean, self.std or UNIT.std, self.bgr).per_channel(channels)
        if not (self.mean and self.std):
            raise ConfigurationError(f"Give both --mean and --std. {usual_choices(channels)}")
        return scaling

    def preprocessing(self, size: Sequence[int], channels: int, images: Rows | None = None) -> Preprocessing:
        crop = None if self.crop == "none" else self.crop
        return self.preprocessing_for(size, channels, images, resize=self.resize or "lanczos", crop=crop)


@dataclass(frozen=True)
class Imported:
    preprocessing: Preprocessing
    task: TaskName
    classes: int
    files: dict[str, bytes]
    details: dict[str, object]  # how the source was read, for the manifest and the user
    labels: tuple[str, ...] | None
    scaling: Scaling  # which the encoder applies
    knows_scaling: bool  # If not, that is a stand-in, with which other scalings can be tried.
    single_score: bool = False
    architecture: Architecture | None = None
    lifted: Lifting | None = None
    feature_layer: FeatureLayer | None = None
    earlier_layers: tuple[FeatureLayer, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """The labels, or else numbers."""
        return self.labels or (
            value_names(self.classes) if self.task == "regression" else tuple(map(str, range(self.classes)))
        )


def _is_given(key: str, value: object) -> bool:
    return value is not None and (key not in ("bgr", "sequences") or bool(value))


def unknown_layer(wanted: str, choices: list[str]) -> ConfigurationError:
    some = f"The last ones are {', '.join(list(dict.fromkeys(choices))[-8:])}" if choices else "It has none"
    return ConfigurationError(
        f"--layer {quoted(wanted)} names no spatial feature map that the scores depend on. {some}."
    )
