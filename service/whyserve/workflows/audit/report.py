"""The audit's findings, as audit.json holds them."""

from typing import Literal

from pydantic import BaseModel, Field

from whyserve.core.results import NOTICE, ModelId, optional
from whyserve.core.types import Array
from whyserve.model.metrics.accuracy import Accuracy


class Swap(BaseModel):
    """The share of the evidence between classes that moves when one property is swapped."""

    probe: str
    share: float = Field(description="Over all pairs of images.")
    strongest_class: str
    strongest_share: float = Field(description="Over the pairs that include the strongest class.")
    standard_error: float = Field(description="Of the strongest share.")


class Tracking(BaseModel):
    """How much of a latent's or a concept's variance a metadata column explains."""

    column: str
    kind: Literal["category", "number"]
    overall: float
    within_class: float | None = Field(description="None where the column follows the class exactly.")


class Evidence(BaseModel):
    kind: str = Field(description="A probe's name, `metadata`, `stamp` or `background`.")
    score: float
    sentence: str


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


class StampFindings(BaseModel):
    """A pattern that repeats between patients, and that a concept responds to."""

    likeness: float = Field(description="The median correlation of its fine detail between patients.")
    sharpness: float = Field(description="How far that correlation falls at a shift of two pixels. An edge's does not.")
    label: str = Field(description="The commonest class among the images that bear it.")
    images: list[str]
    rows: list[int] = Field(default=[], exclude=True)  # Names need not be unique.
    boxes: list[list[int]] = Field(description="Left, top, right and bottom in each image, in the model's pixels.")
    frames: list[int] | None = optional("In volumes: the frame of each in which it was found.")
    erasing: Swap = Field(description="What painting it out moves, through this concept.")
    changed_predictions: int = Field(description="Of those images, once it is painted out.")


class ConceptFindings(BaseModel):
    index: int
    name: str | None
    model_labelled: bool
    score: float = Field(description="The strongest evidence's; suspects are ranked by it.")
    evidence: list[Evidence] = Field(description="What passes the threshold, strongest first.")
    reliance: float = Field(description="This concept's share of what all concepts move the logits by.")
    removed: Accuracy = Field(description="With this concept taken out of the feature map.")
    changed_predictions: int = Field(description="Images that then get another label.")
    changed_from: dict[str, int] = Field(description="Those images, by the label that they had.")
    stamp: StampFindings | None
    on_background: float = Field(description="The share of its place that lies on the background.")
    background: Swap
    tracking: list[Tracking]
    highest: list[Example] = Field(description="Where it moves the logits most, one image for each patient.")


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
    caveats: list[str] = Field(default=[], description="On the training images, and on the concepts.")
    training_share: float | None = Field(
        default=None, description="About this share of the images were trained on. None where that is not known."
    )
    concept_suspects: list[int] = Field(default=[], description="The concepts with evidence, strongest first.")
    concepts: list[ConceptFindings] = Field(default=[], description="All concepts, by falling score.")
