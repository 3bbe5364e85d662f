"""The options of /predict and /explain. None means the default, which may depend on the model."""

import re
from collections.abc import Callable, Mapping, Sized
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    ValidationError,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)

from whyserve.core.errors import BadOptionError, describe, quoted
from whyserve.core.types import MOST_SCORE_STEPS, Extra, PathName, PixelPath, Solver

_LARGEST_VALUE = 1e30
# Validation holds the interpreter, and makes an error for each bad item. So lists and names are counted before it.
_MOST_ITEMS, _MOST_OPTIONS = 4096, 64

_QUICK: dict[str, list[str]] = {"paths": ["image_to_prediction"], "fusion": [], "include": []}

Window = Literal["auto"] | tuple[float, float]  # center, width


def _listed(value: object) -> object:
    """A comma-separated text or a lone value as a list. `none` is the empty list."""
    if isinstance(value, str):
        value = [part.strip() for part in value.split(",", _MOST_ITEMS)]
    elif isinstance(value, int | np.integer):
        value = [value]
    if isinstance(value, Sized) and len(value) > _MOST_ITEMS:
        raise ValueError(f"it lists over {_MOST_ITEMS:,} items")
    return [] if isinstance(value, list | tuple) and list(value) == ["none"] else value


def _unique(values: list[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


def _method(name: str) -> str:
    """One spelling for each setting: lime:010 is lime:10. Which names exist is for planning to say."""
    if not (match := re.fullmatch(r"([^:]*)(?::([0-9]{1,9}))?", name)):
        raise ValueError(f"{quoted(name)} is not a method's name, or one with a whole number such as lime:10")
    return name if match[2] is None else f"{match[1]}:{int(match[2])}"


def _as_text(value: object) -> object:
    return str(value) if isinstance(value, int | np.integer) else value


def _frame(value: object, validate: Callable[[object], object]) -> object:
    try:
        return validate(value)
    except ValidationError:
        raise ValueError("it is a whole number from 0, or all") from None


def _window(value: Any) -> Window:
    if isinstance(value, str) and value.strip() == "auto":
        return "auto"
    try:
        center, width = map(float, value.split(",", 2) if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        raise ValueError("it is auto, or center,width such as 40,400") from None
    if not (abs(center) < _LARGEST_VALUE and 0 < width < _LARGEST_VALUE):
        raise ValueError(f"its width must be above 0, and both numbers below {_LARGEST_VALUE:g}")
    return center, width


_LIST, _UNIQUE = BeforeValidator(_listed), AfterValidator(_unique)
MethodName = Annotated[str, AfterValidator(_method)]


class _Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    model: str | None = Field(
        default=None, description="The bundle's name, or NAME@VERSION. Needed when several are served."
    )
    frame: Annotated[NonNegativeInt | Literal["all"], WrapValidator(_frame)] | None = Field(
        default=None, description="One frame or page, from 0. Default: all, as one volume."
    )
    normal: Annotated[str, BeforeValidator(_as_text)] | None = Field(
        default=None, description="For a volume: the class of a frame with no finding. Default: one named so."
    )
    window: Annotated[Window, BeforeValidator(_window), WithJsonSchema({"type": "string"})] | None = Field(
        default=None, description="For grey images: center,width, or auto for min to max. Default: the file's own."
    )
    preprocess: Literal["none"] | None = Field(
        default=None, description="none: the image is an array that is the model's input already."
    )

    @model_validator(mode="before")
    @classmethod
    def _plain_values(cls, values: Any) -> Any:
        """Read null as "not given", and refuse the booleans that would pass for 0 and 1."""
        known = {name: value for name, value in values.items() if name in cls.model_fields}
        for name, value in known.items():
            if any(isinstance(item, bool) for item in (value[:_MOST_ITEMS] if isinstance(value, list) else [value])):
                raise ValueError(f"Bad option {quoted(name)}: it does not take true or false")
        return {name: value for name, value in values.items() if value is not None or name not in known}

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        if len(values) > _MOST_OPTIONS:
            raise BadOptionError(
                f"There are over {_MOST_OPTIONS} options. The known ones are {', '.join(cls.model_fields)}."
            )
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            raise BadOptionError(describe(error, "option", list(cls.model_fields))) from None


class PredictOptions(_Options):
    include: Annotated[list[Literal["input"]], _LIST, _UNIQUE] = Field(
        default=[], description="Extras to return: input, or none."
    )


class ExplainOptions(_Options):
    preset: Literal["standard", "full", "quick"] = Field(
        default="standard",
        description="standard: a main map, sized to the model. full: the papers' maps. quick: one map and concepts.",
    )
    include: Annotated[list[Extra], _LIST, _UNIQUE] = Field(
        default=["scores"], description="Extras to return: input, scores, sources, traversals, or none."
    )
    paths: Annotated[list[PathName], Field(min_length=1), _LIST, _UNIQUE] | None = Field(
        default=None, description="Attribution paths. Default: all that the model has."
    )
    methods: Annotated[list[MethodName], Field(max_length=32), _LIST, _UNIQUE] | None = Field(
        default=None, description="Attribution methods, or none. Default: the preset's."
    )
    fusion: Annotated[list[str], _LIST, _UNIQUE] = Field(
        default=["rbm"], description="Fusions of the source maps, or none. In standard, naming methods leaves it out."
    )
    fuse: Annotated[list[MethodName], Field(min_length=1, max_length=32), _LIST, _UNIQUE] | None = Field(
        default=None,
        description="Source maps: methods, image, lime:N. Default: the bundle's, or in full the RBM paper's eight.",
    )
    fuse_paths: Annotated[list[PixelPath], Field(min_length=1), _LIST, _UNIQUE] = Field(
        default=["image_to_prediction"], description="The paths that get fused maps."
    )
    rbm_solver: Solver = Field(default="flow", description="flow, or scikit-learn's far slower sklearn.")
    target: Annotated[str, BeforeValidator(_as_text)] | None = Field(
        default=None, description="The class to explain: a label, else an index. Default: the prediction."
    )
    concepts: NonNegativeInt | None = Field(
        default=None, description="How many concepts to return, or 0. Default: 3, where the model has a dictionary."
    )
    latents: Annotated[list[NonNegativeInt], Field(min_length=1), _LIST, _UNIQUE] | None = Field(
        default=None, description="Latents for image_to_latent and traversals, from 0. Default: all."
    )
    report_latents: int | None = Field(
        default=None, ge=1, description="How many latents the report draws. Default: 3, or all that 'latents' lists."
    )
    output: Literal["logit", "probability"] = Field(default="logit", description="What is attributed.")
    samples: int | None = Field(default=None, ge=1, le=10_000, description="Expected-gradients samples.")
    score_steps: int | None = Field(default=None, ge=2, le=MOST_SCORE_STEPS, description="Steps in a score's curve.")
    seed: int = Field(default=0, ge=0, le=2**63 - 1, description="One seed gives one answer.")
    occlusion_window: int | None = Field(default=None, ge=1, description="Side of the window, in pixels.")
    occlusion_stride: int | None = Field(default=None, ge=1, description="Step of the window, in pixels.")
    occlusion_baseline: float | None = Field(default=None, description="The window's value, in the model's range.")
    traversal_steps: int = Field(default=7, ge=2, le=64, description="Images in each traversal.")
    traversal_sigmas: float | None = Field(
        default=None, gt=0, le=1000, description="Sweep over this many posterior deviations, not quantiles."
    )

    @model_validator(mode="before")
    @classmethod
    def _with_preset(cls, values: Any) -> Any:
        """The part of a preset that no model changes. An option of the fusion or the latents brings those back."""
        given = {name for name, value in values.items() if value is not None}
        given |= {"fusion"} if given & {"fuse", "fuse_paths", "rbm_solver"} else set()
        given |= {"paths"} if given & {"latents", "fuse_paths"} else set()
        preset = str(values["preset"]) if "preset" in given else "standard"
        names_methods = "methods" in given and not (isinstance(names := _listed(values["methods"]), list) and not names)
        implied = _QUICK if preset == "quick" else {"fusion": []} if preset == "standard" and names_methods else {}
        return values | {name: value for name, value in implied.items() if name not in given}


class ServedExplainOptions(ExplainOptions):
    stream: Literal["progress", "maps"] = Field(
        default="progress", description="With Accept: application/x-ndjson. maps also sends each map once it is made."
    )
