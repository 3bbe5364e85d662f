"""Training one of whyserve's own networks, from random or ResNet weights to a bundle's graphs and references."""

from whyserve.model.bundle.manifest import CURVES
from whyserve.model.nets.device import torch_device
from whyserve.render.figures.curves import curves_figure
from whyserve.workflows.builder import BundleBuilder
from whyserve.workflows.training.export import CHECKED_BATCH_SIZES, export
from whyserve.workflows.training.fit import as_input, fit_encoder, fit_head, new_network, rescale_head
from whyserve.workflows.training.memorisation import withhold_memorising_decoder
from whyserve.workflows.training.recipe import BuiltInRecipe
from whyserve.workflows.training.run import Run
from whyserve.workflows.training.summary import SAMPLE, latent_statistics, posterior

_NOVELTY_SAMPLE, _CODES_SAMPLE = 5000, 500


def train_built_in(run: Run[BuiltInRecipe]) -> tuple[BundleBuilder, str]:
    """The bundle so far, and the card's sentence on how it came to be."""
    recipe, parts, data = run.recipe, run.parts, run.parts.train
    if data.masks is not None and recipe.localisation and (recipe.supervision or not recipe.latents):
        run.say("The masks steer the feature map towards the lesions. --set localisation=0 trains without them.")
    network = new_network(recipe, run.preprocessing, data, torch_device(run.device))
    curves = fit_encoder(network, data, recipe, run.progress, run.checkpoint(), parts.validation)
    head_curves = fit_head(network, data, recipe, run.progress) if recipe.latents else []
    rescale_head(network, data.task)
    run.progress("Exporting", 0, 1)
    watched = posterior(network, data.images[data.balanced_rows(SAMPLE, 0)]) if recipe.latents else None
    latents, disentanglement = latent_statistics(*watched, len(data)) if watched else ((), {})
    sample = data.images[data.balanced_rows(_CODES_SAMPLE, recipe.seed)]
    if latents and not run.keep_patient_pixels:
        withhold_memorising_decoder(network, parts, run.say)
    is_withheld = bool(latents) and network.decoder is None
    files = export(network, as_input(sample[: max(CHECKED_BATCH_SIZES)], network))
    run.progress("Exporting", 1, 1)
    files[CURVES] = curves_figure(curves, head_curves)
    builder = run.builder(
        files, disentanglement, architecture=recipe.architecture, latents=latents, decoder_withheld=is_withheld
    )
    builder.fit_novelty(data, _NOVELTY_SAMPLE)
    if network.decoder and recipe.references == "decoded" and not run.keep_patient_pixels:
        builder.add_reference_codes(posterior(network, sample)[0].cpu().numpy(), recipe.reference_count, recipe.seed)
    else:
        builder.add_references(data, recipe.reference_count, recipe.seed, run.keep_patient_pixels)
    kind = f"A β-TCVAE (β = {recipe.beta:g}, supervision {recipe.supervision:g}) and a head on its frozen latent means"
    return builder, f"{kind if recipe.latents else 'A plain network'}, trained on {len(data)} images."
