"""The audit's findings, as audit.json holds them."""

from typing import Literal

from pydantic import BaseModel, Field

from whyserve.metrics.accuracy import Accuracy
from whyserve.schema.arrays import Array
from whyserve.schema.results import NOTICE, ModelId


class Swap(BaseModel):
    """The share of the evidence between classes that moves when one property is swapped."""

    probe: str
    share: float = Field(description="Over all pairs of images.")
    strongest_class: str
    strongest_share: float = Field(description="Over the pairs that include the strongest class.")
    standard_error: float = Field(description="Of the strongest share.")


class Tracking(BaseModel):
    """How much of a latent's variance a metadata column explains."""

    column: str
    kind: Literal["category", "number"]
    overall: float
    within_class: float | None = Field(description="None where the column follows the class exactly.")


class Evidence(BaseModel):
    kind: str = Field(description="A probe's name, or `metadata`.")
    score: float
    sentence: str


class MeanMap(BaseModel):
    values: Array = Field(description="[H, W]: the mean magnitude of the smoothed attributions.")
    hotspot: dict[str, int] = Field(description="left, top and side of the strongest small square.")
    hotspot_share: float
    border_share: float


class Example(BaseModel):
    name: str
    label: str
    value: float


class LatentFindings(BaseModel):
    index: int
    name: str | None
    collapsed: bool
    score: float = Field(description="The strongest evidence's; suspects are ranked by it.")
    evidence: list[Evidence] = Field(description="What passes the threshold, strongest first.")
    global_attribution: dict[str, float] = Field(description="Mean |latent_to_prediction| per class.")
    reliance: float = Field(description="This latent's share of all global attribution.")
    neutralised: Accuracy = Field(description="With this latent held at the references' mean.")
    swaps: list[Swap]
    tracking: list[Tracking]
    mean_map: MeanMap
    lowest: list[Example]
    highest: list[Example]


class AuditReport(BaseModel):
    model: ModelId
    notice: str = NOTICE
    images: int
    detailed_images: int = Field(description="The class-balanced images behind attributions and swaps.")
    seed: int
    threshold: float
    notes: list[str]
    accuracy: Accuracy
    out_of_distribution: int = Field(description="Images that the model warned of.")
    swaps: list[Swap] = Field(description="For the model as a whole.")
    evidence: list[Evidence] = Field(description="For the model as a whole.")
    mean_maps: dict[str, MeanMap] = Field(description="image_to_prediction, per true class.")
    suspects: list[int] = Field(description="The latents with evidence against them, strongest first.")
    latents: list[LatentFindings] = Field(description="All latents, by falling score.")
