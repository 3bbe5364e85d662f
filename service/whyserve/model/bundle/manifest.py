"""The contents of manifest.json."""

import math
from enum import Enum
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from whyserve.core.results import ModelId, Size, optional
from whyserve.core.types import TaskName
from whyserve.images.preprocessing import Preprocessing
from whyserve.model.bundle.architecture import Architecture

FORMAT_VERSION = 3
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"

MANIFEST = "manifest.json"
ENCODER = "encoder.onnx"
HEAD = "head.onnx"
WEIGHTS = "weights.safetensors"
REFERENCES = "references.safetensors"
CONCEPTS = "concepts.safetensors"
BASELINE = "baseline.safetensors"
CARD = "MODEL_CARD.md"
CURVES = "training.png"
FILES = (ENCODER, HEAD, WEIGHTS, REFERENCES, CONCEPTS, BASELINE, CARD, CURVES)

DEFAULT_CONCEPTS, MOST_CONCEPTS = 16, 64
POOR_R_SQUARED = 0.8
DEPTHS = 3  # the feature layer, and two before it
DRIFT_BINS, DRIFT_WINDOW = 10, 200


class Capability(Enum):
    """What a model may have beyond forward passes. The values are for messages."""

    GRADIENTS = "gradients"
    RELU_MODULES = "a network whose only activation is ReLU"
    FEATURE_MAP = "a spatial feature map"
    ATTENTION = "a head that pools patches by attention"
    LATENTS = "a latent space"
    DECODER = "a decoder"


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class MethodDefaults(_Section):
    samples: int = Field(gt=0)
    baseline: float  # in the model's range: the flat image that stands for "absent", except in occlusion
    occlusion_window: int = Field(gt=0)
    occlusion_stride: int = Field(gt=0)
    occlusion_baseline: float


def occlusion_defaults(size: tuple[int, ...], window: int | None = None, stride: int | None = None) -> dict[str, int]:
    """Fill in the paper's proportions: a window of 20 and a stride of 5 at 128 px.

    Those would take 10,000 windows in a volume. There, a window is a quarter of the mean side, and moves by its half.
    """
    is_volume = len(size) == 3
    window = window or max(1, round(math.prod(size) ** (1 / 3) / 4 if is_volume else min(size) * 20 / 128))
    stride = stride or (math.ceil(window / 2) if is_volume else max(1, round(window / 4)))
    return {"occlusion_window": window, "occlusion_stride": stride}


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
    """The spatial feature map that Grad-CAM and concepts read."""

    name: str  # a tensor of a lifted encoder, or a stage of a built-in one
    layout: Literal["channels_first", "channels_last", "tokens"]
    height: int = Field(gt=0)
    width: int = Field(gt=0)
    trailing_tokens: int = Field(default=0, ge=0)  # Any other token that is not a patch comes before the patches.
    depth: int | None = optional("Of a 3-D feature map.")

    @property
    def grid(self) -> tuple[int, ...]:
        return Size(width=self.width, height=self.height, depth=self.depth).shape


class Concept(_Section):
    name: str | None = Field(default=None, min_length=1, max_length=80)
    model_labelled: bool = False  # A model chose the name, and not a person.


class ConceptDictionary(_Section):
    """What is known of the dictionary whose arrays are in concepts.safetensors."""

    items: tuple[Concept, ...] = Field(min_length=1, max_length=MOST_CONCEPTS)
    layer: FeatureLayer
    # From the feature map to the logits. `linear` is a fitted stand-in, where part of the network bypasses the map.
    readout: Literal["network", "linear"]
    fitted_images: int
    r_squared: float  # of the logits, on the held-out images
    held_out_images: int
    held_out_groups: int | None
    has_examples: bool

    @property
    def is_poor(self) -> bool:
        return self.r_squared < POOR_R_SQUARED

    def verdict(self) -> str:
        groups = "" if self.held_out_groups is None else f" of {self.held_out_groups} other patients"
        text = f"The concepts explain the logits with an R² of {self.r_squared:.3f} on {self.held_out_images} held-out "
        poor = " That is poor: they leave out much of what the model uses, so do not rely on them."
        return f"{text}images{groups}.{poor * self.is_poor}"


class MapQuality(_Section):
    """A main map's means over the validation images that chose it."""

    images: int
    score_steps: int
    faithfulness: float  # the mean of insertion, 1 - deletion and IROF
    random_faithfulness: float
    hits: float | None  # the share of lesions that its peak is on, where there were masks
    randomised_similarity: float | None  # its correlation with its map once the weights are shuffled

    def in_words(self) -> str:
        hits = "" if self.hits is None else f", and its peak was on {self.hits:.0%} of the lesions"
        return (
            f"On the {self.images} validation images that chose it, its faithfulness was {self.faithfulness:.2f} "
            f"against a random map's {self.random_faithfulness:.2f}{hits}."
        )


class MapChoice(_Section):
    """The maps of the default answer."""

    sources: tuple[str, ...] = Field(min_length=1)  # of its fusion. The first is also shown by itself.
    main: str  # that first source, or the fusion
    quality: MapQuality | None = None  # None: nothing was measured, and these are the defaults for such a network

    def in_words(self) -> str:
        main = self.main if self.main in self.sources else f"the {self.main} fusion of {', '.join(self.sources)}"
        basis = self.quality.in_words() if self.quality else "That is the default for such a network, and not measured."
        return f"The main map is {main}. {basis}"


class Calibration(_Section):
    """Probabilities come from logits / temperature + shifts. The logits themselves stay the network's."""

    images: int  # that it was fitted to
    temperature: float = Field(default=1, gt=0)
    shifts: tuple[float, ...] = ()  # multi-label: one for each finding
    # Single-label: the classes of at least this probability hold the true one in `coverage` of images.
    set_threshold: float | None = Field(default=None, ge=0, le=1)
    # Regression: each value is within this of the truth in `coverage` of images.
    margins: tuple[float, ...] = Field(default=(), exclude_if=lambda margins: not margins)
    coverage: float | None = None


class VolumeRule(_Section):
    """How a 2-D model's frames decide a volume, as fitted to validation patients. See `model/volume_rule.py`."""

    normal: str  # the class of a frame with no finding
    run: int = Field(gt=0)  # of neighbouring frames
    threshold: float  # The mean log-odds of disease that such a run must reach.
    slope: float = Field(gt=0)  # The volume's own log-odds are this times the run's excess over the threshold.
    volumes: int  # that it was fitted to


class BloomFilter(_Section):
    """Enough of the training images to tell what share of a data set they are. It is never served."""

    bits: str = Field(pattern=r"^([0-9a-f]{2})+$")
    sampled: float = Field(gt=0, le=1)  # the share of all images that it speaks of


class Signal(_Section):
    """One thing that is watched for drift. `model/drift/probe.py` measures it."""

    measure: Literal["brightness", "midtone", "sharpness", "texture", "anatomy", "concept", "answer", "value", "unsure"]
    index: int | None = Field(default=None, ge=0)  # of the concept, or of the label
    share: float | None = None  # of the baseline's scans that have it. None: scans are ranked by its amount.
    chance: float  # the change that a window of the baseline's own patients seldom passes


class Baseline(_Section):
    """What drift is measured from. Its arrays are in baseline.safetensors."""

    source: Literal["training", "site"]
    scans: int
    concept_tensor: str | None  # of the encoder's graph
    signals: tuple[Signal, ...] = Field(min_length=1)

    def without_concepts(self) -> Self:
        """For a bundle whose concepts are fitted anew."""
        others = tuple(each for each in self.signals if each.measure != "concept")
        return self.model_copy(update={"concept_tensor": None, "signals": others})


References = Literal["decoded", "means", "scans"]
Threshold = Annotated[float, Field(gt=0, lt=1)]


class Manifest(_Section):
    format_version: Literal[3] = 3
    name: str = Field(pattern=NAME_PATTERN)
    description: str = ""
    parent: ModelId | None = optional("The model that this is a repair of.")
    labels: tuple[str, ...] = Field(min_length=1)
    task: TaskName = "single_label"
    thresholds: tuple[Threshold, ...] = ()  # multi-label: the probability at which each finding is listed
    single_score: bool = False  # Two classes from one score z. The logits are [-z, z]: each class's log-odds.
    calibration: Calibration | None = None
    volume_rule: VolumeRule | None = None
    input: Preprocessing
    architecture: Architecture | None  # None: there are ONNX graphs only
    lifted: Lifting | None = None
    feature_layer: FeatureLayer | None = None  # None: a built-in encoder's last, and a graph has none
    earlier_layers: tuple[FeatureLayer, ...] = ()  # a graph's, latest first, for Grad-CAM at other depths
    # A lifted encoder's tensor [N, patches, outputs], which it sums over the patches to give its outputs.
    patch_shares: str | None = None
    multiply_adds: int | None = None  # in one pass of the encoder. None: the graph does not tell, and counts as large.
    maps: MapChoice | None = None  # None: no data has chosen any
    # Latent codes to decode; coarse means over many patients, or flat greys; or patients' own scans.
    references: References | None
    defaults: MethodDefaults
    latents: tuple[Latent, ...] = ()
    decoder_withheld: bool = False  # It had learnt its training scans by heart, so the weights leave it out.
    concepts: ConceptDictionary | None = None
    baseline: Baseline | None = optional("For drift.")
    training_images: BloomFilter | None = None
    novelty_threshold: float | None = None
    # The encoder's tensors that the threshold is for, and their ranks. With none, it is for the image's statistics.
    novelty_tensors: dict[str, Literal[3, 4, 5]] = Field(default_factory=dict)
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
        if self.calibration and len(self.calibration.shifts) != len(self.thresholds):
            raise ValueError("A calibration has a shift for each threshold")
        if self.calibration and len(self.calibration.margins) != len(self.labels) * (self.task == "regression"):
            raise ValueError("A regression's calibration has a margin for each value, and no other has any")
        if self.volume_rule and self.volume_rule.normal not in self.labels:
            raise ValueError("The volume rule's normal class is none of the labels")
        if self.lifted and self.architecture:
            raise ValueError("A built-in architecture is not lifted")
        if self.patch_shares and not (self.lifted and self.feature_layer):
            raise ValueError("Patch shares need a lifted graph with a feature layer")
        if not self.patch_shares and len(self.latents) != (self.architecture.latents if self.architecture else 0):
            raise ValueError("The latents do not match the architecture")
        if (self.references is None) != (self.architecture is None and self.lifted is None):
            raise ValueError("References and gradients must come together")
        if self.references == "decoded" and not self.has_decoder:
            raise ValueError("Decoded references need a decoder")
        if self.single_score and (self.task, len(self.labels)) != ("single_label", 2):
            raise ValueError("A single score stands for two classes")
        if self.concepts and not self.has_feature_map:
            raise ValueError("Concepts need a spatial feature map")
        return self

    @property
    def has_decoder(self) -> bool:
        return bool(self.architecture and self.latents) and not self.decoder_withheld

    @property
    def holds_patient_pixels(self) -> bool:
        """Whether answers can show them."""
        return self.references == "scans" or bool(self.concepts and self.concepts.has_examples)

    @property
    def has_feature_map(self) -> bool:
        return bool(self.architecture or (self.lifted and self.feature_layer))

    @property
    def capabilities(self) -> set[Capability]:
        """The gateway checks a request against these, without loading the model."""
        has = {
            Capability.GRADIENTS: self.architecture or self.lifted,
            Capability.RELU_MODULES: self.architecture or (self.lifted and self.lifted.relu_only),
            Capability.FEATURE_MAP: self.has_feature_map,
            Capability.ATTENTION: self.patch_shares,
            Capability.LATENTS: self.latents,
            Capability.DECODER: self.has_decoder,
        }
        return {capability for capability, is_there in has.items() if is_there}

    @property
    def expected_files(self) -> set[str]:
        optional = {
            WEIGHTS: self.architecture,
            CONCEPTS: self.concepts,
            BASELINE: self.baseline,
            CURVES: CURVES in self.files,
        }
        return {name for name in FILES if optional.get(name, True)}
