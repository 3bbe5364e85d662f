"""What /predict and /explain return, and `Model.predict` and `Model.explain` with them."""

from collections.abc import Sequence
from typing import Any, Self, get_args

from pydantic import BaseModel, Field, computed_field

from whyserve.core.types import Array, PathName, PixelPath
from whyserve.core.verdict import Verdict, number, percent, verdict_of

NOTICE = "Research software, not a medical device. Not for diagnostic use."


def _absent(value: object) -> bool:
    return value is None


def _empty(value: object) -> bool:
    return not value


def optional(description: str) -> Any:
    """A field that is None in Python, and left out of the JSON, unless it applies or was asked for."""
    return Field(default=None, description=description, exclude_if=_absent)


class ModelId(BaseModel, frozen=True):  # A model's results all share one.
    name: str
    version: str = Field(description="A hash of the bundle's contents.")


class Prediction(BaseModel):
    label: str = Field(
        description="The class. For a multi-label model, the likeliest finding; for a regression, a value's name."
    )
    index: int
    probabilities: dict[str, float] = Field(default={}, description="Of a classifier.", exclude_if=_empty)
    values: dict[str, float] | None = optional("Of a regression model, in place of probabilities.")
    intervals: dict[str, tuple[float, float]] | None = optional(
        "Calibrated regression models: a conformal interval for each value. It holds the truth for 90% of images."
    )
    logits: list[float]
    latent: list[float] = Field(description="The latent means; empty for a model with no latent space.")
    latent_names: list[str | None] = Field(description="What the bundle calls each latent, if anything.")
    prediction_set: list[str] | None = optional(
        "Calibrated single-label models: a conformal set, likeliest first. It holds the true class for 90% of images."
    )
    findings: list[str] | None = optional("Multi-label: the findings that reach their thresholds, likeliest first.")
    thresholds: dict[str, float] | None = optional("Multi-label: the probability at which each finding is listed.")

    @property
    def scores(self) -> dict[str, float]:
        """The probabilities or the values, by label."""
        return self.values or self.probabilities

    @property
    def answered(self) -> list[str]:
        """The class, the findings that were found, or the values' names."""
        return list(self.values or [self.label]) if self.findings is None else self.findings

    def score_in_words(self, score: float) -> str:
        return number(score) if self.values else percent(score)

    def in_words(self, label: str, with_interval: bool = True) -> str:
        """A label with its probability, or with its value and interval."""
        if not self.values:
            return f"{label} ({percent(self.probabilities[label])})"
        ends = " to ".join(map(number, self.intervals[label])) if self.intervals and with_interval else ""
        return f"{label} {number(self.values[label])}{f' ({ends})' * bool(ends)}"

    @property
    def leading(self) -> str:
        """What is explained by default. Thresholds differ, so the likeliest finding need not have been found."""
        return next(iter(self.answered), self.label)


class ResultWarning(BaseModel, frozen=True):  # Those with a fixed message are shared.
    code: str
    message: str


class Size(BaseModel):
    width: int
    height: int
    depth: int | None = optional("Of a 3-D grid.")

    @classmethod
    def of(cls, shape: Sequence[int]) -> Self:
        return cls(**dict(zip(("width", "height", "depth"), shape[::-1], strict=False)))

    @property
    def shape(self) -> tuple[int, ...]:
        """The sides in an array's order, with the width last."""
        return (self.height, self.width) if self.depth is None else (self.depth, self.height, self.width)


class Geometry(BaseModel):
    """Where the model's pixels lie in the original. Pixel (x, y) has its centre at (x, y), from 0."""

    original: Size = Field(description="The pixel grid as the file stores it.")
    model: Size
    orientation: int = Field(description="The EXIF code of the turn that makes that grid upright; 1 is none.")
    model_to_original: list[list[float]] = Field(
        description="The affine map of (x, y, 1) of a map's values[y][x], or of (x, y, z, 1) of its values[z][y][x]."
    )
    spacing: list[float] | None = optional("Of a 3-D input: the millimetres between voxels, for each axis of a map.")
    crop: list[float] | None = optional(
        "What the model saw, if not all: left, top, right and bottom, as shares, upright."
    )


class FrameResult(BaseModel):
    index: int = Field(description="The value of the option 'frame' that picks it.")
    label: str
    probabilities: dict[str, float] = Field(default={}, exclude_if=_empty)
    values: dict[str, float] | None = optional("Of a regression model.")
    findings: list[str] | None = optional("Multi-label: those that reach their thresholds.")
    warnings: list[ResultWarning]
    file: int | None = optional("In a series: which of the files holds it, as they were sent, from 0.")


class PredictResult(BaseModel):
    model: ModelId
    prediction: Prediction
    warnings: list[ResultWarning]
    geometry: Geometry
    input: Array | None = optional("[C, *space]: what the model saw, which is its preprocessing's output.")
    frame_count: int | None = optional("The frames in the file or series, where it has several.")
    frame: int | None = optional("Of a volume: the index of the key frame, which /explain explains.")
    frames: list[FrameResult] | None = optional("Of a volume: each frame's result, in spatial order.")
    notice: str = NOTICE

    @computed_field(description="What the answer amounts to, given its warnings.")  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.prediction, [each.code for each in self.warnings], len(self.frames or ()) > 1)


class Scores(BaseModel):
    """Faithfulness of a map. Higher is better for insertion and IROF, lower for deletion."""

    insertion: float
    deletion: float
    irof: float

    @property
    def mean(self) -> float:
        """Of insertion, 1 - deletion and IROF."""
        return (self.insertion + 1 - self.deletion + self.irof) / 3

    def wins(self, other: "Scores") -> int:
        """On how many of the three it is better."""
        return (self.insertion > other.insertion) + (self.deletion < other.deletion) + (self.irof > other.irof)

    def beats(self, other: "Scores") -> bool:
        return self.wins(other) >= 2


class Attribution(BaseModel):
    path: PathName
    method: str = Field(description="A method's name, or a fusion's.")
    latent: int | None = Field(default=None, description="The latent explained, on image_to_latent.")
    values: Array = Field(
        description="In the model's spatial shape, summed over channels; latent_to_prediction: [classes, latents]."
    )
    parameters: dict[str, Any] = Field(default_factory=dict)
    base_values: list[float] | None = Field(
        default=None, description="The output at the baseline, for methods whose values add up."
    )
    completeness_error: float | None = Field(
        default=None, description="Largest |base value + sum of values - output|, in the output's units."
    )
    standard_error: float | None = optional("Of a sampled map's values: its root mean square over the map.")
    scores: Scores | None = None
    weights: dict[str, float] | None = Field(default=None, description="Fused maps: each source's share.")


class Traversal(BaseModel):
    """The decoder's images as one latent is swept with the others fixed."""

    latent: int
    collapsed: bool = Field(description="The latent hardly varies over the training data.")
    values: list[float] = Field(description="The latent's value at each step.")
    images: Array = Field(description="[steps, C, *space], in the model's range.")
    probabilities: Array = Field(description="[steps, classes]: the head's probabilities, or values, at each step.")


class ConceptContribution(BaseModel):
    index: int
    name: str | None = Field(description="What the bundle calls it, if anything.")
    model_labelled: bool = Field(description="A model chose the name, and not a person.")
    contribution: float = Field(description="To the target's logit.")
    activation: float = Field(description="Its mean code over the image: how much of it there is, in its own units.")
    logits_without: list[float] = Field(description="Every class's, with this concept taken out of the feature map.")
    values: Array = Field(description="Where it lies, in the model's spatial shape. It sums to the contribution.")
    examples: Array | None = optional("[K, C, h, w] in [0, 1]: patches of K patients, if the bundle holds some.")


class Concepts(BaseModel):
    """base_value + the items' contributions + others + remainder = the target's logit."""

    base_value: float = Field(description="The logit of an image that shows no concept.")
    others: float = Field(description="The contributions of the concepts that are not listed.")
    remainder: float = Field(description="What no concept explains.")
    r_squared: float = Field(description="How well the concepts explained the logits of held-out images.")
    items: list[ConceptContribution] = Field(description="By falling magnitude of contribution.")


class SequenceShares(BaseModel):
    """base_value + the contributions = the target's output."""

    base_value: float = Field(description="The output with every sequence flat, at its own mean.")
    contributions: dict[str, float] = Field(description="Each sequence's Shapley value.")
    is_exact: bool = Field(description="If not, the contributions are estimated from some orders of the sequences.")


class Provenance(BaseModel):
    options: dict[str, Any] = Field(description="The options with every default filled in.")
    versions: dict[str, str]
    device: str
    engines: dict[str, list[str]] = Field(default={}, description="What ran each stage's passes of the model.")
    timings: dict[str, float] = Field(description="Seconds per stage.")


class ExplainResult(PredictResult):
    target: str
    concepts: Concepts | None = optional("Where the model has a dictionary.")
    sequences: SequenceShares | None = optional("Where the model takes several sequences: what each adds.")
    attributions: list[Attribution]
    main: int | None = optional("The index in attributions of the one map to show, if any is on image_to_prediction.")
    random_scores: Scores | None = optional("The scores of a random map, to compare with.")
    traversals: list[Traversal] | None = optional("One per latent.")
    provenance: Provenance


def main_map(result: ExplainResult) -> Attribution:
    """With no map of the prediction, a latent's stands in."""
    return pixel_maps(result)[0] if result.main is None else result.attributions[result.main]


def pixel_maps(result: ExplainResult) -> list[Attribution]:
    """The attributions that lie on the image."""
    return [found for found in result.attributions if found.path in get_args(PixelPath)]
