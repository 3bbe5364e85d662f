"""Giving a bundle a dictionary of concepts, from a data set."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from whyserve.core.errors import BundleError, DataError
from whyserve.core.settings import Device
from whyserve.core.types import Indices, Progress, as_floats, silent
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.split import assign_parts
from whyserve.explain.spreading import spread
from whyserve.model.bundle.card import with_concepts_section
from whyserve.model.bundle.manifest import CARD, CONCEPTS, Concept, ConceptDictionary, Manifest
from whyserve.model.bundle.reading import Bundle
from whyserve.model.classifier import Classifier
from whyserve.model.concepts import Dictionary, Readout, StoredConcepts, load_concepts, maps_per_pass, serialise
from whyserve.model.loading import load_modules
from whyserve.model.nets.device import torch_device
from whyserve.render.figures.atlas import ConceptExample
from whyserve.render.figures.patches import middle_slice, patch_at, peak_of, through_peak
from whyserve.workflows.concepts.fitting import fit_dictionary, fit_linear_readout

Contents = tuple[Manifest, dict[str, bytes]]

FEWEST_FITTED, FEWEST_HELD_OUT = 24, 6
# Beyond these, a class-balanced sample stands for the data set, so that neither time nor memory grows with it.
_MOST_FITTED, _MOST_HELD_OUT, _FEATURE_BYTES = 2000, 1000, 2**28
_HELD_OUT_SHARE = 0.2
_PIXELS_PER_PASS = 2**18
_CANDIDATES, _SHOWN, _STORED = 48, 8, 6
_TOLERANCE = 1e-3  # of the largest logit


def check_feature_map(manifest: Manifest) -> None:
    if not manifest.has_feature_map:
        remedy = "Import it again, and name one with --layer" if manifest.lifted else "Its import says why it has none"
        raise BundleError(f"Concepts need a spatial feature map and gradients, which {manifest.name} lacks. {remedy}.")


class ConceptFitter:
    """Call `fit` or `keep` first."""

    _stored: StoredConcepts
    _items: tuple[Concept, ...]
    _fitted_images: int

    @torch.no_grad()
    def __init__(self, bundle: Bundle, data: Dataset, device: Device = "auto", progress: Progress = silent) -> None:
        manifest = bundle.manifest
        check_feature_map(manifest)
        self._bundle, self._data, self._progress, self._device = bundle, data, progress, torch_device(device)
        rows, self._held_out = _divide(data)
        cut = load_modules(bundle, self._device).cut
        assert cut
        self._cut = cut
        first = self._cut.features(self._images(rows[:1]))
        self._rows = rows[: max(FEWEST_FITTED, _FEATURE_BYTES // first.nbytes)]
        self._classifier = Classifier(bundle, device)
        self._is_readout_exact = self._rests_on_features(rows[:3])
        # Channels last, which is how the dictionary reads them.
        self._features = first.new_empty(len(self._rows), *first.shape[2:], first.shape[1]).movedim(-1, 1)
        logits, done = [], 0
        for features, scores in self._passes(self._rows, "Reading features"):
            self._features[done : done + len(features)] = features
            logits.append(scores)
            done += len(features)
        self._logits = torch.cat(logits)

    def fit(self, count: int, seed: int = 0) -> None:
        if not self._logits.var(0).any():
            raise DataError("The model gives every image the same scores, so there is nothing for concepts to explain.")
        linear = None if self._is_readout_exact else fit_linear_readout(self._features, self._logits)
        report = partial(self._progress, "Fitting concepts")
        dictionary = fit_dictionary(self._features, self._logits, linear or self._cut.logits, count, seed, report)
        if not len(dictionary.bias):
            raise DataError("No concept was found: the model's feature map hardly varies over these images.")
        self._stored, self._items = StoredConcepts(dictionary, linear, None), (Concept(),) * len(dictionary.bias)
        self._fitted_images, self._is_kept = len(self._rows), False

    def keep(self) -> None:
        """Go on with the bundle's own dictionary and names."""
        if (described := self._bundle.manifest.concepts) is None:
            raise TypeError("This bundle has no concepts.")
        self._stored, self._items = load_concepts(self._bundle, self._device), described.items
        self._fitted_images, self._is_kept = described.fitted_images, True

    @torch.no_grad()
    def examples(self) -> list[list[ConceptExample]]:
        """Per concept, the images where it moves the logits most, one for each patient."""
        dictionary, data, steps = self._stored.dictionary, self._data, self._bundle.manifest.input
        batches = self._features.split(maps_per_pass(self._features[0].numel()))
        peaks = torch.cat([dictionary.encode(batch).flatten(2).amax(2) for batch in batches]).cpu().numpy()
        position = {row: at for at, row in enumerate(self._rows.tolist())}

        def example(row: int, concept: int) -> ConceptExample:
            features = self._features[position[row], None]
            codes = dictionary.encode(features)
            effect = self._readout(features) - self._readout(dictionary.without(features, codes, concept))
            image, values = (
                steps.as_picture(as_floats(data.images[row])),
                spread(codes[0, concept].cpu().numpy(), steps.size),
            )
            return ConceptExample(
                *through_peak(image, steps.by_rows(values)), data.label_text(row), effect[0].cpu().numpy()
            )

        found = []
        for concept, column in enumerate(peaks.T):
            self._progress("Finding examples", concept, len(self._items))
            rows = data.one_per_group(self._rows[np.argsort(-column, kind="stable")[: np.count_nonzero(column)]])
            candidates = [example(row, concept) for row in rows[:_CANDIDATES].tolist()]
            found.append(sorted(candidates, key=lambda each: -np.linalg.norm(each.effect))[:_SHOWN])
        return found

    def contents(self, examples: list[list[ConceptExample]] | None = None) -> Contents:
        """The bundle's, with the dictionary, and with the patches of these examples."""
        bundle, held_out, groups = self._bundle, self._held_out, self._data.groups
        described = ConceptDictionary(
            items=self._items,
            layer=self._cut.layer,
            readout="network" if self._stored.linear is None else "linear",
            fitted_images=self._fitted_images,
            r_squared=self._r_squared(self._stored.dictionary),
            held_out_images=len(held_out),
            held_out_groups=None if groups is None else len(set(groups[held_out].tolist())),
            has_examples=examples is not None,
        )
        empty = patch_at(middle_slice(bundle.manifest.input.as_picture(as_floats(self._data.images[0]))), (0, 0))[None][
            :0
        ]
        patches = [
            np.concatenate([empty, *(patch_at(each.image, peak_of(each.values))[None] for each in some[:_STORED])])
            for some in examples or ()
        ]
        files = bundle.contents()
        files[CONCEPTS] = serialise(self._stored._replace(examples=patches or None))
        files[CARD] = with_concepts_section(files[CARD], described)
        baseline = bundle.manifest.baseline
        baseline = baseline.without_concepts() if baseline and not self._is_kept else baseline
        return bundle.manifest.model_copy(update={"concepts": described, "baseline": baseline}), files

    @torch.no_grad()
    def _r_squared(self, dictionary: Dictionary) -> float:
        """Pooled over the classes, each around its own mean."""
        error, logits = 0.0, []
        for features, scores in self._passes(self._held_out, "Checking concepts"):
            error += float((self._readout(dictionary.decode(dictionary.encode(features))) - scores).square().sum())
            logits.append(scores)
        total = float(torch.cat(logits).double().var(0, correction=0).sum()) * len(self._held_out)
        return 1 - error / total if total else 0.0

    @property
    def _readout(self) -> Readout:
        return self._stored.linear or self._cut.logits

    def _images(self, rows: Indices) -> Tensor:
        return torch.from_numpy(as_floats(self._data.images[rows])).to(self._device)

    def _passes(self, rows: Indices, stage: str) -> Iterator[tuple[Tensor, Tensor]]:
        """Features and logits, a batch at a time."""
        step = max(1, _PIXELS_PER_PASS // math.prod(self._bundle.manifest.input.size))
        for start in range(0, len(rows), step):
            features = self._cut.features(images := self._images(rows[start : start + step]))
            yield features, self._cut.logits(features) if self._is_readout_exact else self._served_logits(images)
            self._progress(stage, min(start + step, len(rows)), len(rows))

    def _served_logits(self, images: Tensor) -> Tensor:
        return images.new_tensor(self._classifier.logits(images.cpu().numpy()))

    def _rests_on_features(self, rows: Indices) -> bool:
        """Whether the feature map alone gives the logits. A transformer's class token, for one, goes around it."""
        images = self._images(rows)
        expected = self._served_logits(images)
        try:
            error = (self._cut.logits(self._cut.features(images)) - expected).abs().max()
        except (RuntimeError, IndexError, ValueError):  # The shapes of a map that lacks its other tokens do not fit.
            return False
        return bool(error <= _TOLERANCE * expected.abs().max())


def _divide(data: Dataset) -> tuple[Indices, Indices]:
    """The rows to fit, and those to check. Given the model's own split, it has not seen the latter either."""
    parts = assign_parts(
        data if data.parts is None or "train" in data.parts else replace(data, parts=None), _HELD_OUT_SHARE, 0, 0
    )
    order = data.balanced_rows(len(data), 0)
    fitted, held_out = order[parts[order] == "train"][:_MOST_FITTED], order[parts[order] == "test"][:_MOST_HELD_OUT]
    if len(fitted) < FEWEST_FITTED or len(held_out) < FEWEST_HELD_OUT:
        raise DataError(
            f"Concepts need at least {FEWEST_FITTED} images to fit, and {FEWEST_HELD_OUT} of other patients to check. "
            f"The data set gives {len(fitted)} and {len(held_out)}. Add images, or patients."
        )
    return fitted, held_out
