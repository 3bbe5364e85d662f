"""A repair from start to end."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from whyserve.core.errors import BundleError, DataError, quoted
from whyserve.core.settings import Device
from whyserve.core.types import Progress, as_floats, silent
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.model_split import as_split_for_repair
from whyserve.datasets.split import Split
from whyserve.model.bundle.manifest import Capability, Manifest
from whyserve.model.bundle.reading import Bundle
from whyserve.model.bundle.writing import check_destination, write_bundle
from whyserve.model.classifier import Classifier, in_batches
from whyserve.model.nets.device import torch_device
from whyserve.model.tasks import Classification, classification_of, task_of
from whyserve.workflows.audit.report import AuditReport
from whyserve.workflows.repair.aims import Aims, choose_aims
from whyserve.workflows.repair.budget import Budget
from whyserve.workflows.repair.built_in import TunableBuiltIn
from whyserve.workflows.repair.lifted import TunableLifted
from whyserve.workflows.repair.proof import Examination, Proof
from whyserve.workflows.repair.rebuilding import Rebuilder
from whyserve.workflows.repair.stages import train_stages
from whyserve.workflows.repair.tunable import HEAD
from whyserve.workflows.repair.tuning import encoded_pairs
from whyserve.workflows.shortcuts.shortcut import FEWEST_PATIENTS, patients_in


class Outcome(NamedTuple):
    proof: Proof
    bundle: Bundle | None  # None: the model got worse, as `proof.failure` says, and nothing was written


def check_repairable(manifest: Manifest) -> None:
    if not isinstance(task_of(manifest), Classification):
        raise BundleError(f"A repair gives a shortcut to every class, and {manifest.name} gives values.")
    if Capability.GRADIENTS not in manifest.capabilities:
        raise BundleError(f"{manifest.name} has no gradients, so it cannot be trained on. Its import says why.")


def repair(
    parent: Bundle,
    data: Dataset,
    out: Path,
    name: str,
    *,
    audit: AuditReport | None = None,
    findings: Sequence[int] = (),
    by: Sequence[str] = (),
    overwrite: bool = False,
    keep_patient_pixels: bool = False,
    device: Device = "auto",
    progress: Progress = silent,
    say: Callable[[str], None] = lambda _: None,
) -> Outcome:
    """Repair these of the audit's findings, or all, and balance by the columns. With neither, look for findings."""
    check_repairable(manifest := parent.manifest)
    check_destination(out, overwrite)
    classifier, steps, place = Classifier(parent, device), manifest.input, torch_device(device)
    whole = data.in_classes(manifest.name, manifest.labels)
    data = as_split_for_repair(whole, manifest)
    assert data.parts is not None
    _check_parts(parts := Split.of(data, data.parts))
    aims = choose_aims(classifier, whole, audit, findings, by, progress)
    _check_aims(aims, parts.train)
    for line in _in_words(aims, data):
        say(line)
    budget = Budget.of(manifest, place)

    def examination(part: str, count: int) -> Examination:
        held_out = data.select(is_in := np.asarray(data.parts) == part)
        rows = held_out.balanced_rows(count if aims.shortcuts else 3 * count, 0, aims.cells(held_out))
        return Examination(held_out.select(rows), aims.with_donors_in(is_in), steps, data)

    network = (
        TunableLifted(parent, torch.from_numpy(as_floats(data.images[:2])).to(place), budget.largest_stage)
        if manifest.lifted
        else TunableBuiltIn(parent, place, budget.largest_stage)
    )
    cells, shortcuts = aims.cells(parts.train), aims.with_donors_in(data.parts == "train").shortcuts
    rows = _training_rows(parts.train, cells, budget.pairs, repeats=bool(shortcuts))
    pairs = encoded_pairs(network, parts.train, rows, shortcuts, manifest, place, progress)
    validation = examination("validation", budget.examined // 2)
    trained = train_stages(network, pairs, cells[rows], validation, classifier, budget, progress, say)
    del pairs, validation
    rebuilder = Rebuilder(parent, parts, budget, keep_patient_pixels, device, progress, say)
    builder, test = rebuilder.calibrated(network, trained != HEAD, name), examination("test", budget.examined)
    run = partial(in_batches, progress=progress, stage="Proving the repair")
    before, after = (
        test.statistics(classification_of(described), [run(logits, view) for view in test.views])
        for described, logits in ((manifest, classifier.logits), (builder.manifest, builder.logits))
    )
    if (proof := test.prove(before, after, trained)).failure:
        return Outcome(proof, None)
    return Outcome(proof, write_bundle(out, *rebuilder.finish(builder, proof, data), overwrite))


def _check_parts(parts: Split) -> None:
    for name, part in vars(parts).items():
        if patients_in(part, np.ones(len(part), bool)) < FEWEST_PATIENTS or len(set(part.strata.tolist())) < 2:
            raise DataError(
                f"A repair needs scans of two classes and {FEWEST_PATIENTS} patients in each of its three parts, and "
                f"the {name} part has fewer. Add patients."
            )
    if not (is_seen := (parts.train.indicators == 1).any(0)).all():
        name = quoted(parts.train.classes[is_seen.argmin()])
        raise DataError(f"No training scan shows {name}, so the repaired model would forget it. Add some.")


def _check_aims(aims: Aims, train: Dataset) -> None:
    if not (aims.shortcuts or aims.columns):
        raise DataError("No shortcut was found, so there is nothing to repair. --by balances by a metadata column.")
    if aims.columns and len(set(aims.cells(train).tolist())) == len(set(train.strata.tolist())):
        raise DataError(
            f"Each class's training scans have one {' and '.join(map(quoted, aims.columns))}, so no balance can tell "
            "the two apart. Add scans that break the rule, or repair a finding of `whyserve audit`."
        )


def _in_words(aims: Aims, data: Dataset) -> list[str]:
    lines = [f"Giving every class what {data.classes[each.label]} has: {each.in_words()}." for each in aims.shortcuts]
    return lines + [f"Balancing each class by {name}." for name in aims.columns]


def _training_rows(train: Dataset, cells: np.ndarray, count: int, repeats: bool) -> np.ndarray:
    """A scan that comes again is given the shortcut anew."""
    rows = train.balanced_rows(count, 0, cells)
    return np.resize(rows, min(count, 4 * len(rows))) if repeats else rows
