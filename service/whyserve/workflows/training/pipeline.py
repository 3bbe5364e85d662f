"""From a data set and a recipe to a bundle."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors.numpy

from whyserve._version import __version__
from whyserve.core.errors import DataError, quoted
from whyserve.core.settings import Device
from whyserve.core.types import Progress, silent
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.split import Split, split
from whyserve.images.input_spec import InputSpec
from whyserve.model.bundle.card import model_card
from whyserve.model.bundle.manifest import (
    CARD,
    CURVES,
    ENCODER,
    REFERENCES,
    Manifest,
    MethodDefaults,
    References,
    occlusion_defaults,
)
from whyserve.model.bundle.membership import bloom_filter
from whyserve.model.bundle.reading import Bundle
from whyserve.model.bundle.writing import check_destination, write_bundle
from whyserve.model.metrics.calibration import FEWEST_IMAGES
from whyserve.model.nets.device import torch_device
from whyserve.model.nets.network import BuiltInNetwork
from whyserve.render.figures.curves import curves_figure
from whyserve.workflows.training.checkpoint import Checkpoint
from whyserve.workflows.training.concepts import add_concepts
from whyserve.workflows.training.export import CHECKED_BATCH_SIZES, export
from whyserve.workflows.training.fit import as_input, fit_encoder, fit_head, new_network
from whyserve.workflows.training.memorisation import LARGEST_GAP, memorisation_gap
from whyserve.workflows.training.novelty import fit_novelty
from whyserve.workflows.training.recipe import Recipe
from whyserve.workflows.training.references import reference_codes, reference_images
from whyserve.workflows.training.summary import held_out_scores, latent_statistics, posterior

_NOVELTY_SAMPLE, _LATENT_SAMPLE = 5000, 500
# Recipe keys that play no part in the checkpointed stage, so that changing them does not void it.
_AFTER_FITTING = {
    *("description", "credit", "calibrate", "concepts", "references", "reference_count", "samples", "baseline"),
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
    if len(data.classes) < 2 and not data.is_multi_label:
        raise DataError("The data set has only one class. A classifier needs at least two.")
    if data.is_multi_label and not (absent := (data.labels == 0).any(0)).all():
        always = quoted(data.classes[absent.argmin()])
        raise DataError(f"No image is known to be without {always}, so it cannot be learnt. Add some, or leave it out.")
    parts = split(data, recipe.test_fraction, recipe.validation_fraction, recipe.split_seed)
    checkpoint = checkpoint_for(out, parts.train, recipe)
    place = torch_device(device)
    held_out = f"{len(parts.validation)} for validation, {len(parts.test)} for test"
    say(f"Training on {len(parts.train)} images ({place}); {held_out}.")
    if parts.train.masks is not None and recipe.localisation and (recipe.supervision or not recipe.latents):
        say("The masks steer the feature map towards the lesions. --set localisation=0 trains without them.")
    if state := checkpoint.load():
        say(f"Resuming from step {state['step']}.")
    network = new_network(recipe, input_spec(recipe, data), parts.train, place)
    curves = fit_encoder(network, parts.train, recipe, progress, checkpoint, parts.validation)
    head_curves = fit_head(network, parts.train, recipe, progress) if recipe.latents else []
    progress("Measuring and exporting", 0, 1)
    contents = package(network, parts, recipe, name, keep_patient_pixels)
    if contents[0].decoder_withheld:
        say(
            "The decoder can redraw the training scans, and would show them to callers. So it is left out, and there "
            "are no traversals. Train on more patients, for fewer epochs, or with more augmentation."
        )
    contents[1][CURVES] = curves_figure(curves, head_curves)
    progress("Measuring and exporting", 1, 1)
    if recipe.calibrate and not contents[0].calibration:
        say(f"The probabilities are not calibrated: that needs {FEWEST_IMAGES} validation images.")
    bundle = write_bundle(out, *add_concepts(contents, data, recipe.concepts, device, progress, say), overwrite)
    checkpoint.remove()
    return bundle


def input_spec(recipe: Recipe, data: Dataset) -> InputSpec:
    return InputSpec(size=recipe.size, channels=data.images.shape[1], background=recipe.background)


def checkpoint_for(out: Path, data: Dataset, recipe: Recipe) -> Checkpoint:
    digest = hashlib.sha256(recipe.model_dump_json(exclude=_AFTER_FITTING).encode())
    for values in (data.images, data.labels, data.masks):
        if values is not None:
            digest.update(np.ascontiguousarray(values).data)
    out = out.resolve()
    return Checkpoint(out.with_name(f"{out.name}.checkpoint"), digest.hexdigest())


def package(
    network: BuiltInNetwork, parts: Split, recipe: Recipe, name: str, keep_patient_pixels: bool = False
) -> tuple[Manifest, dict[str, bytes]]:
    """The manifest and files of a fitted network."""
    data = parts.train
    latents, disentanglement = latent_statistics(network, data)
    sample = data.images[data.balanced_rows(_LATENT_SAMPLE, recipe.seed)]
    is_withheld = bool(latents) and not keep_patient_pixels and memorisation_gap(network, parts) > LARGEST_GAP
    if is_withheld:
        network.decoder = None
    task, scores = held_out_scores(network, parts, recipe.calibrate)
    files = export(network, as_input(sample[: max(CHECKED_BATCH_SIZES)], network))
    arrays, threshold, tensors = fit_novelty(files[ENCODER], data, _NOVELTY_SAMPLE)
    references: References = "scans" if keep_patient_pixels else "means"
    if references == "means" and network.decoder and recipe.references == "decoded":
        references, means = "decoded", posterior(network, sample)[0].cpu().numpy()
        arrays["codes"] = reference_codes(means, recipe.reference_count, recipe.seed)
    else:
        arrays["images"] = reference_images(data, recipe.reference_count, recipe.seed, keep_patient_pixels)
    manifest = Manifest(
        name=name,
        description=recipe.description,
        labels=data.classes,
        task=task.name,
        thresholds=task.thresholds,
        calibration=task.calibration,
        input=input_spec(recipe, data),
        architecture=recipe.architecture,
        references=references,
        defaults=MethodDefaults(
            samples=recipe.samples,
            baseline=recipe.baseline,
            occlusion_baseline=recipe.occlusion_baseline,
            **occlusion_defaults(recipe.size, recipe.occlusion_window, recipe.occlusion_stride),
        ),
        latents=latents,
        decoder_withheld=is_withheld,
        training_images=bloom_filter(data.images, data.groups),
        novelty_threshold=threshold,
        novelty_tensors=tensors,
        metrics={**scores, **disentanglement},
        origin={"whyserve": __version__, "recipe": recipe.model_dump(mode="json")},
    )
    kind = f"A β-TCVAE (β = {recipe.beta:g}, supervision {recipe.supervision:g}) and a head on its frozen latent means"
    history = f"{kind if latents else 'A plain classifier'}, trained on {len(data)} images."
    return manifest, {
        **files,
        REFERENCES: safetensors.numpy.save(arrays),
        CARD: model_card(manifest, recipe.credit, history),
    }
