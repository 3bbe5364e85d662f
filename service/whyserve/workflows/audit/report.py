"""The audit's findings, as audit.json holds them."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, InstanceOf, ValidationError

from whyserve.core.errors import ConfigurationError
from whyserve.core.results import NOTICE, ModelId, optional
from whyserve.core.types import Array
from whyserve.model.metrics.accuracy import Accuracy
from whyserve.workflows.shortcuts.shortcut import Kind, Shortcut

PAGE, JSON = "audit.html", "audit.json"


class Offer(BaseModel):
    """Something that one class's scans have more often than the others'."""

    kind: Kind
    label: str = Field(description="The class that it speaks for.")
    effect: float = Field(description="The share of other classes' scans that get that class only once they have it.")
    effect_interval: tuple[float, float]
    summary: str
    share_of_class: float = Field(description="That has it.")
    share_of_others: float
    probes: dict[str, float] | None = optional("Those that reproduce it, and their strengths.")


class TurnedScan(BaseModel):
    name: str
    label: str
    before: str | None = Field(description="The model's answer without the shortcut. None for metadata.")
    after: str
    row: int = Field(default=0, exclude=True)  # Names need not be unique.


class Finding(Offer):
    """A shortcut that the model uses."""

    number: int = Field(default=0, description="From 1, as `whyserve repair --finding` takes it.")
    column: str | None = optional("The metadata column, where the scans that have it are those of one level.")
    level: str | None = optional("That level.")
    concepts: list[int] = Field(description="Those that carry it, strongest first.")
    concept_shares: list[float] = Field(description="Of the logits' movement. For metadata: their tracking.")
    latents: list[int]
    latent_shares: list[float]
    examples: list[TurnedScan]
    # For the page.
    shortcut: InstanceOf[Shortcut] | None = Field(default=None, exclude=True)
    bearers: list[int] = Field(default=[], exclude=True)


class Tracking(BaseModel):
    """How much of a latent's or a concept's variance a metadata column explains."""

    column: str
    kind: Literal["category", "number"]
    overall: float
    within_class: float | None = Field(description="None where the column follows the class exactly.")


class MeanMap(BaseModel):
    values: Array = Field(description="The mean magnitude of the smoothed attributions, over the image or the volume.")
    hotspot: dict[str, int] = Field(
        description="left, top and side of the strongest small square; in a volume, its frame too."
    )
    hotspot_share: float
    border_share: float


class Example(BaseModel):
    name: str
    label: str
    value: float


class AuditedLatent(BaseModel):
    index: int
    name: str | None
    collapsed: bool
    global_attribution: dict[str, float] = Field(description="Mean |latent_to_prediction| per class.")
    reliance: float = Field(description="This latent's share of all global attribution.")
    neutralised: Accuracy = Field(description="With this latent held at the references' mean.")
    tracking: list[Tracking]
    mean_map: MeanMap
    lowest: list[Example]
    highest: list[Example]


class AuditedConcept(BaseModel):
    index: int
    name: str | None
    model_labelled: bool
    reliance: float = Field(description="This concept's share of what all concepts move the logits by.")
    removed: Accuracy = Field(description="With this concept taken out of the feature map.")
    changed_predictions: int = Field(description="Images that then get another label.")
    changed_from: dict[str, int] = Field(description="Those images, by the label that they had.")
    tracking: list[Tracking]
    highest: list[Example] = Field(description="Where it moves the logits most, one image for each patient.")


class AuditReport(BaseModel):
    model: ModelId
    notice: str = NOTICE
    findings: list[Finding] = Field(description="One for each shortcut, strongest first.")
    unused: list[Offer] = Field(description="What the data offers, and the model hardly uses.")
    threshold: float = Field(description="The effect that makes a finding.")
    images: int
    detailed_images: int = Field(description="The class-balanced images behind the attributions.")
    seed: int
    notes: list[str]
    accuracy: Accuracy
    out_of_distribution: int = Field(description="Images that the model warned of.")
    mean_maps: dict[str, MeanMap] = Field(description="image_to_prediction, per true class.")
    suspects: list[int] = Field(description="The latents that stand under a finding, strongest first.")
    latents: list[AuditedLatent] = Field(description="All: the suspects, then by falling reliance.")
    caveats: list[str] = Field(default=[], description="On the training images, and on the concepts.")
    training_share: float | None = Field(
        default=None, description="About this share of the images were trained on. None where that is not known."
    )
    concept_suspects: list[int] = Field(default=[], description="The concepts under a finding, strongest first.")
    concepts: list[AuditedConcept] = Field(default=[], description="All, in the same order as the latents.")


def read_report(place: Path) -> AuditReport:
    """From an audit's folder, or from its JSON file."""
    path = place / JSON if place.is_dir() else place
    try:
        return AuditReport.model_validate_json(path.read_bytes())
    except ValidationError:
        raise ConfigurationError(f"{path} is not an audit with findings. Run `whyserve audit` again.") from None
