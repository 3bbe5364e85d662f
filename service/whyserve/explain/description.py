"""What GET /models says about a bundle."""

from typing import Any

from pydantic import BaseModel, Field

from whyserve.core.types import TaskName
from whyserve.explain.planning import Offers, offers
from whyserve.images.input_spec import InputSpec
from whyserve.model.bundle.manifest import (
    Calibration,
    ConceptDictionary,
    FeatureLayer,
    Latent,
    MethodDefaults,
    References,
)
from whyserve.model.bundle.reading import Bundle


class ModelDescription(BaseModel):
    name: str
    version: str
    versions: list[str] = Field(default=[], description="All that a server offers under this name, newest first.")
    description: str
    labels: list[str]
    input: InputSpec
    latents: list[Latent]
    offers: Offers
    defaults: MethodDefaults
    warns_out_of_distribution: bool
    metrics: dict[str, Any]
    group_pattern: str | None = Field(default=None, description="Finds the patient in a file's name, as in training.")
    task: TaskName = "single_label"
    thresholds: list[float] = Field(default=[], description="Multi-label: one for each label.")
    feature_layer: FeatureLayer | None = Field(default=None, description="An imported model's, for Grad-CAM.")
    single_score: bool = Field(default=False, description="Two classes from one score z. The logits are [-z, z].")
    calibration: Calibration | None = Field(default=None, description="How logits become probabilities and sets.")
    concepts: ConceptDictionary | None = Field(default=None, description="Their names, and how well they explain.")
    references: References | None = Field(default=None, description="What expected gradients starts from.")
    holds_patient_pixels: bool = Field(default=False, description="Its answers can show patients' scans, or patches.")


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
        holds_patient_pixels=manifest.holds_patient_pixels,
        offers=offers(manifest),
        warns_out_of_distribution=manifest.novelty_threshold is not None,
        group_pattern=manifest.origin.get("recipe", {}).get("group_pattern"),
    )
