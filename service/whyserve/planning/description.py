"""What GET /models says about a bundle."""

from typing import Any

from pydantic import BaseModel, Field

from whyserve.bundle.manifest import Latent, MethodDefaults
from whyserve.bundle.reading import Bundle
from whyserve.imaging.prepare import InputSpec
from whyserve.planning.offers import Offers, offers


class ModelDescription(BaseModel):
    name: str
    version: str
    description: str
    labels: list[str]
    input: InputSpec
    latents: list[Latent]
    offers: Offers
    defaults: MethodDefaults
    warns_out_of_distribution: bool
    metrics: dict[str, Any]
    group_pattern: str | None = Field(default=None, description="Finds the patient in a file's name, as in training.")


class ModelList(BaseModel):
    models: list[ModelDescription]
    default: str | None


def describe_model(bundle: Bundle) -> ModelDescription:
    manifest = bundle.manifest
    return ModelDescription(
        **manifest.model_dump(include=set(ModelDescription.model_fields)),
        version=bundle.version,
        offers=offers(manifest),
        warns_out_of_distribution=manifest.novelty_threshold is not None,
        group_pattern=manifest.origin.get("recipe", {}).get("group_pattern"),
    )
