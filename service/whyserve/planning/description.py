"""What GET /models says about a bundle."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from whyserve.bundle.manifest import BloomFilter, Calibration, ConceptDictionary, FeatureLayer, Latent, MethodDefaults
from whyserve.bundle.reading import Bundle
from whyserve.imaging.input_spec import Filter, InputSpec
from whyserve.planning.offers import Offers, offers
from whyserve.schema.names import TaskName


class ListedInput(BaseModel):
    """The first release's client rejects another key here, and another filter than Lanczos."""

    size: int
    channels: Literal[1, 3]
    resize: Filter = Field(default="lanczos", exclude_if=lambda name: name != "lanczos")
    background: float = 0.0

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.size, self.size


class ModelDescription(BaseModel):
    name: str
    version: str
    versions: list[str] = Field(default=[], description="All that a server offers under this name, newest first.")
    description: str
    labels: list[str]
    input: ListedInput
    latents: list[Latent]
    offers: Offers
    defaults: MethodDefaults
    warns_out_of_distribution: bool
    metrics: dict[str, Any]
    group_pattern: str | None = Field(default=None, description="Finds the patient in a file's name, as in training.")
    task: TaskName = "single_label"
    thresholds: list[float] = Field(default=[], description="Multi-label: one for each label.")
    preprocessing: InputSpec = Field(
        default_factory=lambda known: InputSpec(**dict(known["input"])), description="input, with its filter and crop."
    )
    feature_layer: FeatureLayer | None = Field(default=None, description="An imported model's, for Grad-CAM.")
    has_extra_sources: bool = Field(default=False, description="guided draws on more than the default sources.")
    calibration: Calibration | None = Field(default=None, description="How logits become probabilities and sets.")
    concepts: ConceptDictionary | None = Field(default=None, description="Their names, and how well they explain.")
    training_images: BloomFilter | None = Field(default=None, description="Lets an audit know a training set.")


class BundleProblem(BaseModel):
    """A bundle on disk that is not served."""

    model: str | None
    version: str | None
    code: str
    detail: str


class ModelList(BaseModel):
    models: list[ModelDescription] = Field(description="The newest version of each.")
    default: str | None
    problems: list[BundleProblem] = []


def describe_model(bundle: Bundle) -> ModelDescription:
    manifest = bundle.manifest
    return ModelDescription(
        **manifest.model_dump(include=set(ModelDescription.model_fields)),
        version=bundle.version,
        preprocessing=manifest.input,
        offers=offers(manifest),
        warns_out_of_distribution=manifest.novelty_threshold is not None,
        group_pattern=manifest.origin.get("recipe", {}).get("group_pattern"),
    )
