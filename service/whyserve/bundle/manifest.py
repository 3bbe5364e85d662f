"""The contents of manifest.json."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from whyserve.bundle.architecture import Architecture
from whyserve.imaging.input_spec import InputSpec
from whyserve.schema.names import TaskName

FORMAT_VERSION = 2
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"

MANIFEST = "manifest.json"
ENCODER = "encoder.onnx"
HEAD = "head.onnx"
WEIGHTS = "weights.safetensors"
REFERENCES = "references.safetensors"
CARD = "MODEL_CARD.md"
FILES = (ENCODER, HEAD, WEIGHTS, REFERENCES, CARD)


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class MethodDefaults(_Section):
    samples: int = Field(gt=0)
    baseline: float = Field(ge=0, le=1)  # the flat image that stands for "absent", except in occlusion
    occlusion_window: int = Field(gt=0)
    occlusion_stride: int = Field(gt=0)
    occlusion_baseline: float = Field(ge=0, le=1)


def occlusion_defaults(size: int, window: int | None = None, stride: int | None = None) -> dict[str, int]:
    """Fill in the paper's proportions: a window of 20 and a stride of 5 at 128 px."""
    window = window or max(1, round(size * 20 / 128))
    return {"occlusion_window": window, "occlusion_stride": stride or max(1, round(window / 4))}


class Latent(_Section):
    """One latent's mean, over the training images."""

    mean: float
    std: float
    collapsed: bool
    name: str | None = Field(default=None, min_length=1, max_length=80)


class Lifting(_Section):
    """The graphs run in PyTorch too, with the right outputs and gradients."""

    relu_only: bool  # All else is linear, or max pooling.


class FeatureLayer(_Section):
    """The spatial feature map that Grad-CAM reads."""

    name: str  # a tensor of a lifted encoder, or a stage of a built-in one
    layout: Literal["channels_first", "channels_last", "tokens"]  # Tokens that are not patches come first.
    height: int = Field(gt=0)
    width: int = Field(gt=0)


Threshold = Annotated[float, Field(gt=0, lt=1)]


class Manifest(_Section):
    format_version: Literal[2] = 2
    name: str = Field(pattern=NAME_PATTERN)
    description: str = ""
    labels: tuple[str, ...] = Field(min_length=1)
    task: TaskName = "single_label"
    thresholds: tuple[Threshold, ...] = ()  # multi-label: the probability at which each finding is listed
    input: InputSpec
    architecture: Architecture | None  # None: there are ONNX graphs only
    lifted: Lifting | None = None
    feature_layer: FeatureLayer | None = None  # None: a built-in encoder's last, and a graph has none
    references: Literal["images", "decoded"] | None
    defaults: MethodDefaults
    latents: tuple[Latent, ...] = ()
    novelty_threshold: float | None = None
    metrics: dict[str, Any] = Field(default_factory=dict)
    origin: dict[str, Any] = Field(default_factory=dict)  # the recipe, or what was imported
    files: dict[str, str] = Field(default_factory=dict)  # name to SHA-256

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len(set(self.labels)) != len(self.labels):
            raise ValueError("A label stands twice")
        if self.task == "single_label" and len(self.labels) < 2:
            raise ValueError("A single-label model has at least two classes")
        if len(self.thresholds) != len(self.labels) * (self.task == "multi_label"):
            raise ValueError("A multi-label model has a threshold for each label, and no other has any")
        if self.lifted and self.architecture:
            raise ValueError("A built-in architecture is not lifted")
        if len(self.latents) != (self.architecture.latents if self.architecture else 0):
            raise ValueError("The latents do not match the architecture")
        if (self.references is None) != (self.architecture is None and self.lifted is None):
            raise ValueError("References and gradients must come together")
        if self.references == "decoded" and not self.latents:
            raise ValueError("Decoded references need latents")
        return self

    @property
    def expected_files(self) -> set[str]:
        return set(FILES) - (set() if self.architecture else {WEIGHTS})
