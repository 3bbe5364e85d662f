"""Training on a pretrained backbone, from its download to a bundle's graphs and references."""

import safetensors.torch
import torch

from whyserve.model.bundle.card import escape
from whyserve.model.bundle.manifest import CURVES
from whyserve.model.nets.device import torch_device
from whyserve.render.figures.curves import curves_figure
from whyserve.workflows.builder import BundleBuilder
from whyserve.workflows.training.fit import seeded
from whyserve.workflows.training.pretrained.backbone import Backbone, load_backbone
from whyserve.workflows.training.pretrained.cross_validation import fit_frozen
from whyserve.workflows.training.pretrained.features import stored_features
from whyserve.workflows.training.pretrained.fitted import Fitted
from whyserve.workflows.training.pretrained.graphs import PooledEncoder, check_exportable, export_graphs
from whyserve.workflows.training.pretrained.latents import fit_latents
from whyserve.workflows.training.pretrained.pooling import Linear
from whyserve.workflows.training.pretrained.tuning import fit_tuned
from whyserve.workflows.training.recipe import PretrainedRecipe
from whyserve.workflows.training.run import Run
from whyserve.workflows.training.summary import latent_statistics

_NOVELTY_SAMPLE = 500


def train_pretrained(run: Run[PretrainedRecipe]) -> tuple[BundleBuilder, str]:
    """The bundle so far, and the card's sentence on how it came to be."""
    recipe, data = run.recipe, run.parts.train
    backbone = load_backbone(recipe.pretrained, run.preprocessing, recipe.depth)
    with seeded(recipe.seed):
        check_exportable(backbone, recipe.pretrained)
    if data.masks is not None and recipe.localisation:
        run.say("The masks steer the attention towards the lesions. --set localisation=0 trains without them.")
    fitted = _fit(backbone, run)
    outputs = len(data.classes)
    factor, offset = map(torch.tensor, data.task.output_scale or ([1.0] * outputs, [0.0] * outputs))
    in_units = Linear(factor.double().diag(), offset.double())
    space = fit_latents(fitted.pooled, fitted.strata, fitted.classifier, recipe, run.progress)
    run.progress("Exporting", 0, 1)
    encoder = PooledEncoder(backbone.cpu(), fitted.pooling.cpu(), space.encoder)
    files, fields = export_graphs(encoder, space.head.then(in_units), recipe.pretrained)
    run.progress("Exporting", 1, 1)
    means = space.encoder(fitted.pooled.cpu().double()).float()
    latents, disentanglement = (
        ((), {}) if space.log_variance is None else latent_statistics(means, space.log_variance.expand_as(means))
    )
    files[CURVES] = curves_figure(fitted.curves, [])
    builder = run.builder(files, disentanglement, architecture=None, latents=latents, **fields)
    if fitted.cross_validated:
        rows, logits = fitted.cross_validated
        in_own_units = in_units(torch.from_numpy(logits).double()).float().numpy()
        builder.cross_validate(data.select(rows), in_own_units, recipe.calibrate)
    builder.fit_novelty(data, _NOVELTY_SAMPLE)
    builder.add_references(data, recipe.reference_count, recipe.seed, run.keep_patient_pixels)
    state = f"with its last {recipe.tuned_blocks} blocks fine-tuned" if recipe.tuned_blocks else "frozen"
    source = escape(recipe.for_manifest()["pretrained"])
    return builder, (
        f"The backbone {source}, {state}, with attention pooling and a linear head, trained on {len(data)} images. "
        "The backbone's own licence applies to the encoder."
    )


def _fit(backbone: Backbone, run: Run[PretrainedRecipe]) -> Fitted:
    checkpoint = run.checkpoint(
        safetensors.torch.save({"": torch.nn.utils.parameters_to_vector(backbone.parameters())})
    )
    backbone.to(torch_device(run.device))
    if run.recipe.tuned_blocks:
        return fit_tuned(backbone, run.parts, run.recipe, checkpoint, run.progress)
    with stored_features(backbone, run.parts.train, run.recipe, checkpoint, run.progress) as store:
        return fit_frozen(store, run.parts.train, run.recipe, checkpoint, run.progress)
