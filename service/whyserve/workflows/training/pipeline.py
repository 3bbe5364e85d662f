"""From a data set and a recipe to a bundle."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from whyserve._version import __version__
from whyserve.core.settings import Device
from whyserve.core.types import Progress, as_floats, silent
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.split import Split, split
from whyserve.model.bundle.manifest import CURVES, Manifest, MethodDefaults, occlusion_defaults
from whyserve.model.bundle.membership import bloom_filter
from whyserve.model.bundle.reading import Bundle
from whyserve.model.bundle.writing import check_destination, write_bundle
from whyserve.model.nets.built_in import BuiltInNetwork
from whyserve.model.nets.device import torch_device
from whyserve.render.figures.curves import curves_figure
from whyserve.workflows.builder import BundleBuilder
from whyserve.workflows.training.checkpoint import Checkpoint
from whyserve.workflows.training.export import CHECKED_BATCH_SIZES, export
from whyserve.workflows.training.fit import as_input, fit_encoder, fit_head, new_network, rescale_head
from whyserve.workflows.training.memorisation import LARGEST_GAP, memorisation_gap
from whyserve.workflows.training.recipe import Recipe
from whyserve.workflows.training.summary import latent_statistics, posterior
from whyserve.workflows.training.symmetry import harmless_flip

_NOVELTY_SAMPLE, _LATENT_SAMPLE, _MEDIAN_SAMPLE = 5000, 500, 32
# Recipe keys that play no part in the checkpointed stage, so that changing them does not void it.
_AFTER_FITTING = {
    *(
        "description",
        "credit",
        "calibrate",
        "choose_maps",
        "concepts",
        "references",
        "reference_count",
        "samples",
        "baseline",
    ),
    *("head_steps", "head_batch_size", "head_learning_rate"),
    *("occlusion_window", "occlusion_stride", "occlusion_baseline"),
}


def train(
    data: Dataset,
    recipe: Recipe,
    out: Path,
    name: str,
    *,
    overwrite: bool = False,
    keep_patient_pixels: bool = False,
    device: Device = "auto",
    progress: Progress = silent,
    say: Callable[[str], None] = lambda _: None,
) -> Bundle:
    """Split, fit, export and write. A run that was killed resumes from OUT.checkpoint."""
    check_destination(out, overwrite)
    parts = split(data, recipe.test_fraction, recipe.validation_fraction, recipe.split_seed)
    data.task.check_learnable(data.classes, parts.train.labels)
    if recipe.flip == "auto":
        recipe = recipe.model_copy(
            update={"flip": harmless_flip(parts.train, recipe.preprocessing(parts.train.images))}
        )
        say(f"Flips that the labels allow: {recipe.flip}.")
    checkpoint = checkpoint_for(out, parts.train, recipe)
    place = torch_device(device)
    held_out = f"{len(parts.validation)} for validation, {len(parts.test)} for test"
    say(f"Training on {len(parts.train)} images ({place}); {held_out}.")
    if parts.train.masks is not None and recipe.localisation and (recipe.supervision or not recipe.latents):
        say("The masks steer the feature map towards the lesions. --set localisation=0 trains without them.")
    if state := checkpoint.load():
        say(f"Resuming from step {state['step']}.")
    network = new_network(recipe, recipe.preprocessing(parts.train.images), parts.train, place)
    curves = fit_encoder(network, parts.train, recipe, progress, checkpoint, parts.validation)
    head_curves = fit_head(network, parts.train, recipe, progress) if recipe.latents else []
    rescale_head(network, parts.train.task)
    progress("Exporting", 0, 1)
    builder = package(network, parts, recipe, name, keep_patient_pixels, device, progress, say)
    progress("Exporting", 1, 1)
    builder.files[CURVES] = curves_figure(curves, head_curves)
    bundle = write_bundle(out, *builder.finish(recipe.credit, history(recipe, parts), data, recipe.concepts), overwrite)
    checkpoint.remove()
    return bundle


def checkpoint_for(out: Path, data: Dataset, recipe: Recipe) -> Checkpoint:
    digest = hashlib.sha256(recipe.model_dump_json(exclude=_AFTER_FITTING).encode())
    for values in (data.images, data.labels, data.masks):
        if values is not None:
            digest.update(np.ascontiguousarray(values).data)
    out = out.resolve()
    return Checkpoint(out.with_name(f"{out.name}.checkpoint"), digest.hexdigest())


def history(recipe: Recipe, parts: Split) -> str:
    kind = f"A β-TCVAE (β = {recipe.beta:g}, supervision {recipe.supervision:g}) and a head on its frozen latent means"
    return f"{kind if recipe.latents else 'A plain network'}, trained on {len(parts.train)} images."


def package(
    network: BuiltInNetwork,
    parts: Split,
    recipe: Recipe,
    name: str,
    keep_patient_pixels: bool = False,
    device: Device = "cpu",
    progress: Progress = silent,
    say: Callable[[str], None] = lambda _: None,
) -> BundleBuilder:
    """A fitted network's bundle, but for its card and its concepts."""
    data, steps = parts.train, network.preprocessing
    latents, disentanglement = latent_statistics(network, data)
    sample = data.images[data.balanced_rows(_LATENT_SAMPLE, recipe.seed)]
    if is_withheld := bool(latents) and not keep_patient_pixels and memorisation_gap(network, parts) > LARGEST_GAP:
        network.decoder = None
        say(
            "The decoder can redraw the training scans, and would show them to callers. So it is left out, and there "
            "are no traversals. Train on more patients, for fewer epochs, or with more augmentation."
        )
    files = export(network, as_input(sample[: max(CHECKED_BATCH_SIZES)], network))
    # A mid-grey cube is brighter than most of an MR volume, and would pass for a lesion.
    hidden = float(np.median(as_floats(sample[:_MEDIAN_SAMPLE]))) if steps.is_volumetric else steps.from_unit(0.5)
    draft = Manifest(
        name=name,
        description=recipe.description,
        labels=data.classes,
        task=data.task.name,
        thresholds=data.task.thresholds,
        input=steps,
        architecture=recipe.architecture,
        references="means",
        defaults=MethodDefaults(
            samples=recipe.samples,
            baseline=steps.range[0] if recipe.baseline is None else recipe.baseline,
            occlusion_baseline=np.clip(
                hidden if recipe.occlusion_baseline is None else recipe.occlusion_baseline, *steps.range
            ),
            **occlusion_defaults(steps.size, recipe.occlusion_window, recipe.occlusion_stride),
        ),
        latents=latents,
        decoder_withheld=is_withheld,
        training_images=bloom_filter(data.images, data.groups),
        metrics={"training_images": len(data), "grouped": data.groups is not None, **disentanglement},
        origin={"whyserve": __version__, "recipe": recipe.model_dump(mode="json")},
    )
    builder = BundleBuilder(draft, files, device, progress, say)
    builder.measure("validation", parts.validation, recipe.calibrate, choose_thresholds=True)
    builder.measure("test", parts.test)
    builder.fit_novelty(data, _NOVELTY_SAMPLE)
    if recipe.calibrate:
        builder.fit_volume_rule(parts.validation, parts.test)
    if network.decoder and recipe.references == "decoded" and not keep_patient_pixels:
        builder.add_reference_codes(posterior(network, sample)[0].cpu().numpy(), recipe.reference_count, recipe.seed)
    else:
        builder.add_references(data, recipe.reference_count, recipe.seed, keep_patient_pixels)
    if recipe.choose_maps:
        builder.choose_maps(parts.validation)
    return builder
