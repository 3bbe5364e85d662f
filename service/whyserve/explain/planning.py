"""What a model offers, and a request's options resolved against that."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import BaseModel

from whyserve.core.errors import BadOptionError, quoted
from whyserve.core.options import ExplainOptions, PredictOptions
from whyserve.core.plan import Plan
from whyserve.core.results import PredictResult, ResultWarning
from whyserve.core.settings import Settings
from whyserve.core.types import PATHS, Extra, PathName, split_setting
from whyserve.explain.fusion import FUSIONS
from whyserve.explain.methods import METHODS
from whyserve.explain.presets import Standard, preset_defaults, quick_methods, standard_of
from whyserve.images.preprocessing import Preprocessing
from whyserve.images.readers.base import ReadOptions
from whyserve.model.bundle.manifest import Capability, Manifest
from whyserve.model.tasks import Classification, task_of


class Offers(BaseModel):
    """The values that a model accepts for the options of these names."""

    paths: list[PathName]
    methods: list[str]
    fusion: list[str]
    include: list[Extra]


def offers(manifest: Manifest) -> Offers:
    able = manifest.capabilities
    return Offers(
        paths=list(PATHS if Capability.LATENTS in able else PATHS[:1]),
        methods=[name for name, method in METHODS.items() if able.issuperset(method.needs) and not method.source_only],
        fusion=list(FUSIONS),
        include=["input", "scores", "sources", *["traversals"] * (Capability.DECODER in able)],
    )


if TYPE_CHECKING:
    from whyserve.explain.description import ModelDescription

_CONCEPTS, _REPORT_LATENTS = 3, 3
_HEAD_MULTIPLY_ADDS = 2**18  # those of the papers' head, which is the largest that a recipe here gives


def resolve(options: ExplainOptions, manifest: Manifest) -> Plan:
    """Fill in the model's defaults, and refuse what it cannot do."""
    offered = offers(manifest)
    check_names(options)
    _check_latents(options, manifest, offered)
    _check_needs(options, manifest, offered)
    if options.output == "probability" and not isinstance(task_of(manifest), Classification):
        raise BadOptionError(f"Bad option 'output': {manifest.name} gives values, and no probabilities. Leave it out.")
    return with_defaults(options, manifest, offered, standard_of(manifest))


def with_defaults(
    options: ExplainOptions, manifest: "Manifest | ModelDescription", offered: Offers, standard: Standard
) -> Plan:
    """A description is enough for this part, so a client can foresee a server's plan."""
    defaults = {
        **manifest.defaults.model_dump(),
        **preset_defaults(options, offered, standard),
        "paths": offered.paths,
        "latents": range(len(manifest.latents)),
        "report_latents": len(options.latents) if options.latents else _REPORT_LATENTS,
        "frame": 0,
        "window": None,
        "traversal_sigmas": None,
    }
    values = {**defaults, **options.model_dump(exclude_none=True, exclude={"normal", "preset", "preprocess", "stream"})}
    values.update(model=manifest.name, target=label_of(options.target, manifest))
    if options.frame == "all":  # The key frame is not known yet, and no cost depends on it.
        values["frame"] = 0
    values["extra_sources"] = {
        fusion: [name for name in FUSIONS[fusion].extra_sources if name in offered.methods]
        for fusion in options.fusion
        if options.fuse is None and FUSIONS[fusion].extra_sources
    }
    values["concepts"] = _concept_count(options.concepts, manifest)
    is_weighed = len(manifest.input.sequences) > 1 and "image_to_prediction" in values["paths"]
    values["sequences"] = len(manifest.input.sequences) * is_weighed
    values["head_shape"] = len(manifest.latents), len(manifest.labels)
    values["head_cost"] = min(1, _HEAD_MULTIPLY_ADDS / (manifest.multiply_adds or math.inf))
    values["fuse_paths"] = [path for path in options.fuse_paths if path in values["paths"] and options.fusion]
    if options.occlusion_stride is None:
        values["occlusion_stride"] = min(values["occlusion_stride"], values["occlusion_window"])
    plan = Plan(**values, warnings=_unfused(options, values["paths"]))
    _check_occlusion(plan, manifest.input.shape[1:], manifest.input.range)
    return plan


def _concept_count(asked: int | None, manifest: "Manifest | ModelDescription") -> int:
    if manifest.concepts:
        return min(_CONCEPTS if asked is None else asked, len(manifest.concepts.items))
    if asked:
        raise BadOptionError(f"{manifest.name} has no dictionary of concepts. Fit one with `whyserve concepts`.")
    return 0


def _unfused(options: ExplainOptions, paths: list[str]) -> list[ResultWarning]:
    """A caller who only narrowed `paths` has not asked for a fusion, and gets no warning."""
    left_out = [path for path in options.fuse_paths if path not in paths]
    if not (left_out and options.fusion and options.model_fields_set & {"fusion", "fuse", "fuse_paths"}):
        return []
    message = f"'fuse_paths' has {' and '.join(left_out)}, which 'paths' lacks, so that is not fused. List it in both."
    return [ResultWarning(code="path_not_fused", message=message)]


def check_names(options: ExplainOptions) -> None:
    for option, names in (("methods", options.methods), ("fuse", options.fuse)):
        known = {name: method for name, method in METHODS.items() if option == "fuse" or not method.source_only}
        settings = {name: method.setting for name, method in known.items() if method.setting}
        for name in names or ():
            method, number = split_setting(name)
            if method not in (known if number is None else settings):
                choices = ", ".join([*known, *(f"{each}:N" for each in settings)])
                raise BadOptionError(f"Bad option {option!r}: {quoted(name)} is none of {choices}.")
            if number is not None and number not in (values := settings[method].values):
                raise BadOptionError(
                    f"Bad option {option!r}: {method}:N takes {values[0]} to {values[-1]} {settings[method].noun}."
                )
    if unknown := [name for name in options.fusion if name not in FUSIONS]:
        raise BadOptionError(f"Bad option 'fusion': {quoted(unknown[0])} is none of {', '.join(FUSIONS)}.")


def _check_needs(options: ExplainOptions, manifest: Manifest, offered: Offers) -> None:
    able = manifest.capabilities
    methods = options.methods or quick_methods(options, offered)
    for name in (*methods, *(options.fuse or ())):
        if missing := [need for need in METHODS[split_setting(name)[0]].needs if need not in able]:
            raise BadOptionError(
                f"{name} needs {missing[0].value}, which {manifest.name} does not have. "
                f"Use {' or '.join(offered.methods)}."
            )
    if options.paths == ["latent_to_prediction"]:
        for name in methods:
            if METHODS[split_setting(name)[0]].pixels_only:
                raise BadOptionError(f"{name} explains by pixels, and 'paths' has no path from the image. Add one.")


def _check_latents(options: ExplainOptions, manifest: Manifest, offered: Offers) -> None:
    count = len(manifest.latents)
    asked = (*(options.paths or ()), *options.fuse_paths, *options.include)
    lacking = [name for name in asked if name not in (*offered.paths, *offered.include)]
    if count and lacking:
        cause = (
            "its decoder could draw its training scans" if manifest.decoder_withheld else "it has no decoder of images"
        )
        raise BadOptionError(f"{manifest.name} has no traversals, because {cause}.")
    if wanted := lacking or ["latents"] * bool(options.latents and not count):
        raise BadOptionError(
            f"{manifest.name} is a plain classifier with no latent space, so it does not offer {wanted[0]}. "
            "Ask for image_to_prediction, or train a model with latents."
        )
    if options.latents and max(options.latents) >= count:
        raise BadOptionError(f"Bad option 'latents': {manifest.name} has latents 0 to {count - 1}.")


def label_of(target: str | None, manifest: "Manifest | ModelDescription", option: str = "target") -> str | None:
    labels = manifest.labels
    if target is None or target in labels:
        return target
    if target.isdecimal() and len(target) < 10 and int(target) < len(labels):
        return labels[int(target)]
    some = ", ".join(labels[:20]) + (", ..." if len(labels) > 20 else "")
    raise BadOptionError(
        f"Bad option {option!r}: {quoted(target)} is neither a label of {manifest.name} ({some}) "
        f"nor an index from 0 to {len(labels) - 1}."
    )


def _check_occlusion(plan: Plan, size: tuple[int, ...], value_range: tuple[float, float]) -> None:
    if not value_range[0] <= plan.occlusion_baseline <= value_range[1]:
        raise BadOptionError(
            "Bad option 'occlusion_baseline': the model's values run from {:g} to {:g}.".format(*value_range)
        )
    if plan.occlusion_window > max(size):
        raise BadOptionError(f"Bad option 'occlusion_window': the model's input is only {max(size)} pixels wide.")
    if plan.occlusion_stride > plan.occlusion_window:
        raise BadOptionError(
            f"Bad option 'occlusion_stride': a stride over the window's {plan.occlusion_window} pixels "
            "would leave gaps. Lower it, or raise occlusion_window."
        )


def read_options(options: PredictOptions | ExplainOptions, model: Preprocessing, settings: Settings) -> ReadOptions:
    """How a request's image is to be read for this model."""
    if options.window is not None and (not model.is_displayed or options.preprocess):
        raise BadOptionError("Bad option 'window': the model's own preprocessing sets its scale. Leave it out.")
    return replace(
        model.read_options,
        frame=options.frame,
        window=options.window,
        prepared_range=model.range if options.preprocess else None,
        **settings.model_dump(include={"max_pixels", "max_frames", "max_volume_bytes"}),
    )


def normal_label(options: PredictOptions | ExplainOptions, manifest: Manifest) -> str | None:
    """The class that the request names as a volume's normal one, if it names any."""
    if options.normal is not None and (manifest.task != "single_label" or manifest.input.is_volumetric):
        raise BadOptionError(
            f"Bad option 'normal': it is for a 2-D model that gives each frame one class, and {manifest.name} is none."
        )
    return label_of(options.normal, manifest, "normal")


def for_key_frame(plan: Plan, volume: PredictResult) -> Plan:
    """A multi-label volume's leading finding may not be its key frame's."""
    return plan.model_copy(update={"frame": volume.frame, "target": plan.target or volume.prediction.leading})
