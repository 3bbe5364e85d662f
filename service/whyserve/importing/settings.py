"""What the user says about a classifier, and what its importer makes of it."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat

from whyserve.bundle.architecture import Architecture
from whyserve.errors import ConfigurationError
from whyserve.imaging.prepare import InputSpec


class ImportSettings(BaseModel):
    """None leaves the choice to the source. The network gets (pixel in [0, 1] - mean) / std."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    size: int | None = Field(default=None, ge=8, le=1024)
    channels: Literal[1, 3] | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[PositiveFloat, ...] | None = None
    bgr: bool = False
    output_name: str | None = None
    output_kind: Literal["logits", "probabilities"] | None = None


@dataclass(frozen=True)
class Imported:
    spec: InputSpec
    architecture: Architecture | None
    classes: int
    files: dict[str, bytes]
    details: dict[str, object]  # how the source was read, for the manifest and the user
    labels: list[str] | None = None


def per_channel(values: tuple[float, ...], channels: int, flag: str) -> tuple[float, ...]:
    if len(values) not in (1, channels):
        raise ConfigurationError(f"{flag} has {len(values)} values, and the network takes {channels} channels.")
    return values * (channels // len(values))
