"""A repaired network as a bundle. Whatever was fitted to the parent's outputs or features is fitted again."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from whyserve._version import __version__
from whyserve.core.settings import Device
from whyserve.core.types import Progress, silent
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.split import Split
from whyserve.model.bundle.card import escape
from whyserve.model.bundle.manifest import ENCODER, Latent, Manifest
from whyserve.model.bundle.membership import trained_share
from whyserve.model.bundle.reading import Bundle, HeldBundle
from whyserve.model.classifier import in_batches
from whyserve.model.session import Graph
from whyserve.workflows.builder import BundleBuilder
from whyserve.workflows.concepts.fitter import Contents
from whyserve.workflows.repair.budget import Budget
from whyserve.workflows.repair.built_in import TunableBuiltIn
from whyserve.workflows.repair.lifted import TunableLifted
from whyserve.workflows.repair.names import surviving_concepts, surviving_latents
from whyserve.workflows.repair.proof import Proof
from whyserve.workflows.training.export import CHECKED_BATCH_SIZES, export
from whyserve.workflows.training.fit import as_input
from whyserve.workflows.training.memorisation import withhold_memorising_decoder
from whyserve.workflows.training.summary import latent_statistics, posterior, spreads_of

_REFITTED = ("calibration", "volume_rule", "maps", "concepts", "novelty_threshold", "baseline")
_NAMING_IMAGES = 48
_SAME_TRAINING_SET = 0.8


class Rebuilder:
    """First `calibrated`, which is enough to judge the repair, and then `finish`."""

    def __init__(
        self,
        parent: Bundle,
        parts: Split,
        budget: Budget,
        keep_patient_pixels: bool,
        device: Device,
        progress: Progress,
        say: Callable[[str], None],
    ) -> None:
        self._parent, self._parts, self._budget, self._keep_pixels = parent, parts, budget, keep_patient_pixels
        self._device, self._progress, self._say = device, progress, say
        self._sample = parts.train.select(parts.train.balanced_rows(budget.profiled, 0))

    def calibrated(self, network: TunableBuiltIn | TunableLifted, encoder_changed: bool, name: str) -> BundleBuilder:
        old, train = self._parent.manifest, self._parts.train
        files, fields = self._exported(network, encoder_changed)
        # The parent's filter must not answer for scans that only the repair has trained on.
        is_same_data = (trained_share(old.training_images, train.images, train.groups) or 0) >= _SAME_TRAINING_SET
        changes = {
            **dict.fromkeys(_REFITTED),
            "name": name,
            "parent": self._parent.id,
            "novelty_tensors": {},
            "training_images": old.training_images if is_same_data else None,
            "origin": old.origin | {"whyserve": __version__},
        }
        builder = BundleBuilder(old.model_copy(update=changes | fields), files, self._device, self._progress, self._say)
        builder.measure("validation", self._within_budget(self._parts.validation), True, True)
        return builder

    def finish(self, builder: BundleBuilder, proof: Proof, data: Dataset) -> Contents:
        """`data` is all the parts, from which the concepts take theirs."""
        old, parts, arrays = self._parent.manifest, self._parts, self._parent.arrays()
        references = len(arrays["codes" if "codes" in arrays else "images"])
        builder.measure("test", self._within_budget(parts.test))
        builder.add_metrics(repair=proof.model_dump(mode="json"))
        builder.fit_volume_rule(parts.validation, parts.test)
        if old.volume_rule and not builder.manifest.volume_rule:
            self._say("The parent's volume rule does not hold for the new model, which has the default one.")
        builder.fit_novelty(self._sample, len(self._sample))
        if "codes" in arrays and builder.manifest.has_decoder and not self._keep_pixels:
            builder.add_reference_codes(self._latents(builder.files), references, 0)
        else:
            builder.add_references(parts.train, references, 0, self._keep_pixels)
        if old.maps:
            builder.choose_maps(parts.validation)
        if old.baseline and old.baseline.source == "site":
            self._say("The site's baseline for drift does not hold for the new model. Run `whyserve baseline` again.")
        history = f"A repair of {escape(old.name)} {self._parent.version}, whose licence and limits apply. "
        history += f"It trained {proof.trained} on {len(parts.train)} images."
        credit, count = old.origin.get("recipe", {}).get("credit", ""), len(old.concepts.items) if old.concepts else 0
        manifest, files = builder.finish(
            credit, history, data.select(data.balanced_rows(self._budget.concepts, 0)), count
        )
        return self._with_concept_names(manifest, files), files

    def _exported(
        self, network: TunableBuiltIn | TunableLifted, encoder_changed: bool
    ) -> tuple[dict[str, bytes], dict[str, Any]]:
        """The files, and the fields of the manifest that describe them."""
        old, train = self._parent.manifest, self._parts.train
        metrics: dict[str, Any] = {"training_images": len(train), "grouped": old.metrics.get("grouped", True)}
        if isinstance(network, TunableLifted):
            files = network.graphs()
            latents = spreads_of(self._latents(files)) if old.latents else ()
            return files, {"metrics": metrics, "latents": self._with_latent_names(latents, files)}
        built, latents = network.network, old.latents
        if built.decoder and old.references == "scans" and not self._keep_pixels:
            built.decoder = None  # Such a parent kept its decoder unchecked, and it may redraw the parent's scans.
            self._say("The parent holds patients' pixels, so its decoder is left out. --keep-patient-pixels keeps it.")
        if encoder_changed and built.decoder:
            network.refit_decoder(train, self._progress)
        if built.decoder and not self._keep_pixels:  # Also the parent's own, which an early release never checked.
            withhold_memorising_decoder(built, self._parts, self._say)
        if old.latents:
            latents, disentanglement = latent_statistics(*posterior(built, self._sample.images[:]), len(train))
            metrics |= disentanglement
        files = export(built, as_input(self._sample.images[: max(CHECKED_BATCH_SIZES)], built))
        is_withheld = bool(old.latents) and built.decoder is None
        fields = {
            "metrics": metrics,
            "latents": self._with_latent_names(latents, files),
            "decoder_withheld": is_withheld,
        }
        return files, fields | {"references": "means"}

    def _latents(self, files: dict[str, bytes]) -> np.ndarray:
        return in_batches(Graph(files[ENCODER]), self._sample.images, silent)

    def _with_latent_names(self, latents: tuple[Latent, ...], files: dict[str, bytes]) -> tuple[Latent, ...]:
        if not any(each.name for each in self._parent.manifest.latents):
            return latents
        before, after = self._latents(self._parent.contents()), self._latents(files)
        kept = surviving_latents(self._parent.manifest.latents, latents, before, after)
        self._say_lost("latents", self._parent.manifest.latents, kept)
        return tuple(kept)

    def _with_concept_names(self, manifest: Manifest, files: dict[str, bytes]) -> Manifest:
        if not (manifest.concepts and (old := self._parent.manifest.concepts)):
            return manifest
        child = HeldBundle(Path(), manifest, "", files)
        items = surviving_concepts(self._parent, child, self._sample.images[:_NAMING_IMAGES])
        self._say_lost("concepts", old.items, items)
        return manifest.model_copy(update={"concepts": manifest.concepts.model_copy(update={"items": tuple(items)})})

    def _say_lost(self, noun: str, old: Any, new: Any) -> None:
        if lost := {each.name for each in old} - {each.name for each in new} - {None}:
            self._say(f"These {noun} did not survive, so their names are gone: {', '.join(sorted(lost))}.")

    def _within_budget(self, part: Dataset) -> Dataset:
        """A plain sample, since calibration needs the classes in their own shares."""
        return part.select(np.random.default_rng(0).permutation(len(part))[: self._budget.measured])
