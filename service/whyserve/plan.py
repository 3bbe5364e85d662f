"""What a model offers, and an explanation's options resolved against that."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict

from whyserve.bundle.manifest import Manifest
from whyserve.errors import BadOptionError, quoted
from whyserve.schema.methods import (
    FUSIONS,
    IMAGE,
    METHODS,
    PAPER_SOURCES,
    PATHS,
    FusionName,
    PathName,
    PixelPath,
    Solver,
    split_setting,
)
from whyserve.schema.options import ExplainOptions, Extra, Window

# A map's output: a latent's index, or None for the target class.
Output = int | None


class Offers(BaseModel):
    """The values that a model accepts for the options of these names."""

    paths: list[PathName]
    methods: list[str]
    fusion: list[FusionName]
    include: list[Extra]


def offers(manifest: Manifest) -> Offers:
    return Offers(
        paths=list(PATHS if manifest.latents else PATHS[:1]),
        methods=[name for name, method in METHODS.items() if manifest.architecture or not method.needs_gradients],
        fusion=list(FUSIONS),
        include=["input", "scores", "sources", "traversals"] if manifest.latents else ["input", "scores", "sources"],
    )


class Plan(BaseModel):
    """`ExplainOptions` with every default filled in."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    model: str
    frame: int
    window: Window | None
    include: list[Extra]
    paths: list[PathName]
    methods: list[str]
    fusion: list[FusionName]
    fuse: list[str]
    fuse_paths: list[PixelPath]
    rbm_solver: Solver
    target: str | None  # a label; None until the prediction is known
    latents: list[int]
    output: Literal["logit", "probability"]
    samples: int
    seed: int
    baseline: float
    occlusion_window: int
    occlusion_stride: int
    occlusion_baseline: float
    traversal_steps: int
    traversal_sigmas: float | None

    def outputs(self, paths: Sequence[str]) -> list[Output]:
        target: list[Output] = [None] if "image_to_prediction" in paths else []
        return [*target, *(self.latents if "image_to_latent" in paths else [])]

    def pixel_work(self) -> dict[str, list[Output]]:
        """Each method's outputs. A method that is also a source runs once, for the outputs of both roles."""
        asked, fused = self.outputs(self.paths), self.outputs(self.fuse_paths)
        return {name: fused for name in self.fuse if fused} | {name: asked for name in self.methods if asked}


def resolve(options: ExplainOptions, manifest: Manifest) -> Plan:
    """Fill in the model's defaults, and refuse what it cannot do."""
    offered = offers(manifest)
    _check_latents(options, manifest)
    for name in (*(options.methods or ()), *(options.fuse or ())):
        if name != IMAGE and split_setting(name)[0] not in offered.methods:
            raise BadOptionError(
                f"{name} needs gradients, and {manifest.name} is an ONNX graph, which has none. "
                f"Use {' or '.join(offered.methods)}."
            )
    defaults = {
        **manifest.defaults.model_dump(),
        "paths": offered.paths,
        "methods": [name for name in ("expected_gradients", "occlusion") if name in offered.methods],
        "fuse": PAPER_SOURCES if manifest.architecture else offered.methods,
        "latents": range(len(manifest.latents)),
        "frame": 0,
        "window": None,
        "traversal_sigmas": None,
    }
    values = {**defaults, **options.model_dump(exclude_none=True)}
    values.update(model=manifest.name, target=_label(options.target, manifest))
    values["fuse_paths"] = [path for path in options.fuse_paths if path in values["paths"] and options.fusion]
    if options.occlusion_stride is None:
        values["occlusion_stride"] = min(values["occlusion_stride"], values["occlusion_window"])
    plan = Plan(**values)
    _check_occlusion(plan, manifest.input.size)
    return plan


def _check_latents(options: ExplainOptions, manifest: Manifest) -> None:
    count = len(manifest.latents)
    asked = [path for path in (*(options.paths or ()), *options.fuse_paths) if path != "image_to_prediction"]
    wanted = [*asked, *(["latents"] if options.latents else []), *({"traversals"} & set(options.include))]
    if wanted and not count:
        raise BadOptionError(
            f"{manifest.name} is a plain classifier with no latent space, so it does not offer {wanted[0]}. "
            "Ask for image_to_prediction, or train a model with latents."
        )
    if options.latents and max(options.latents) >= count:
        raise BadOptionError(f"Bad option 'latents': {manifest.name} has latents 0 to {count - 1}.")


def _label(target: str | None, manifest: Manifest) -> str | None:
    labels = manifest.labels
    if target is None or target in labels:
        return target
    if target.isdecimal() and len(target) < 10 and int(target) < len(labels):
        return labels[int(target)]
    some = ", ".join(labels[:20]) + (", ..." if len(labels) > 20 else "")
    raise BadOptionError(
        f"Bad option 'target': {quoted(target)} is neither a label of {manifest.name} ({some}) "
        f"nor an index from 0 to {len(labels) - 1}."
    )


def _check_occlusion(plan: Plan, size: int) -> None:
    if plan.occlusion_window > size:
        raise BadOptionError(f"Bad option 'occlusion_window': the model's input is only {size} pixels wide.")
    if plan.occlusion_stride > plan.occlusion_window:
        raise BadOptionError(
            f"Bad option 'occlusion_stride': a stride over the window's {plan.occlusion_window} pixels "
            "would leave gaps. Lower it, or raise occlusion_window."
        )
