"""What GET /models says about a bundle."""

from typing import Any, Self

from pydantic import BaseModel, Field

from whyserve.core.results import ModelId, optional
from whyserve.core.types import TaskName
from whyserve.explain.planning import Offers, offers
from whyserve.explain.presets import Standard, maps_of, standard_of
from whyserve.images.preprocessing import Preprocessing
from whyserve.images.preprocessing.pictures import Crop, Filter, ResizePicture
from whyserve.model.bundle.manifest import (
    Calibration,
    ConceptDictionary,
    FeatureLayer,
    Latent,
    MapChoice,
    MethodDefaults,
    References,
    VolumeRule,
)
from whyserve.model.bundle.reading import Bundle


class InputDescription(BaseModel):
    """A bundle's preprocessing."""

    size: int | list[int] = Field(description="The side of a square, or else the network's spatial axes.")
    channels: int
    neighbours: int = Field(description="How many adjacent slices fill the channels.")
    sequences: list[str] = Field(default=[], description="The channels' names, where each is a scan of its own.")
    range: tuple[float, float] = Field(description="About where the input's values lie.")
    steps: list[dict[str, Any]] = Field(description="From the file's real values to the input, in MONAI's notation.")
    background: float = Field(description="What shows through transparent pixels.")
    resize: Filter | None = optional("For a model that takes pictures: Pillow's filter.")
    crop: Crop | None = optional("And the crop. Without one, the whole image is resized.")

    @classmethod
    def of(cls, steps: Preprocessing) -> Self:
        resizing = next((step for step in steps.steps if isinstance(step, ResizePicture)), None)
        return cls(
            **steps.model_dump(mode="json", exclude={"size"}),
            size=steps.size[0] if steps.size == steps.size[:1] * 2 else list(steps.size),
            background=steps.background,
            resize=resizing and resizing.filter,
            crop=resizing and resizing.crop,
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.channels, *([self.size] * 2 if isinstance(self.size, int) else self.size)

    def preprocessing(self) -> Preprocessing:
        return Preprocessing(
            **self.model_dump(include={"channels", "neighbours", "sequences", "range", "steps"}), size=self.shape[1:]
        )


class BaselineDescription(BaseModel):
    source: str = Field(description="training, or site.")
    scans: int


class ModelDescription(BaseModel):
    name: str
    version: str
    versions: list[str] = Field(default=[], description="All that a server offers under this name, newest first.")
    description: str
    parent: ModelId | None = optional("The model that this is a repair of.")
    labels: list[str]
    input: InputDescription
    latents: list[Latent]
    offers: Offers
    defaults: MethodDefaults
    standard: Standard = Field(description="What /explain gives by default.")
    maps: MapChoice = Field(description="Which map to believe, and how well it did where data chose it.")
    multiply_adds: int | None = Field(default=None, description="In one pass. They set the default answer's size.")
    warns_out_of_distribution: bool
    metrics: dict[str, Any]
    group_pattern: str | None = Field(default=None, description="Finds the patient in a file's name, as in training.")
    task: TaskName = "single_label"
    thresholds: list[float] = Field(default=[], description="Multi-label: one for each label.")
    feature_layer: FeatureLayer | None = Field(default=None, description="An imported model's, for Grad-CAM.")
    single_score: bool = Field(default=False, description="Two classes from one score z. The logits are [-z, z].")
    calibration: Calibration | None = Field(default=None, description="How logits become probabilities and sets.")
    volume_rule: VolumeRule | None = Field(default=None, description="How frames decide a volume, if that was fitted.")
    concepts: ConceptDictionary | None = Field(default=None, description="Their names, and how well they explain.")
    baseline: BaselineDescription | None = Field(default=None, description="What drift is measured from.")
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
        **manifest.model_dump(include=set(ModelDescription.model_fields) - {"input", "maps"}),
        input=InputDescription.of(manifest.input),
        version=bundle.version,
        holds_patient_pixels=manifest.holds_patient_pixels,
        offers=offers(manifest),
        standard=standard_of(manifest),
        maps=maps_of(manifest),
        warns_out_of_distribution=manifest.novelty_threshold is not None,
        group_pattern=manifest.origin.get("recipe", {}).get("group_pattern"),
    )
