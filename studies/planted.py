"""Plant a shortcut, train on it, audit the model and repair it, beside a clean twin: `python -m studies.planted`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from studies.common import audited, table, trained
from studies.planting import TEST, TUNING, Planted
from whyserve.cli.console import complain, progress_display
from whyserve.core.types import silent
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.reading import DatasetLocation, read_dataset
from whyserve.datasets.split import split
from whyserve.model.bundle.reading import Bundle
from whyserve.model.classifier import Classifier, in_batches
from whyserve.model.metrics.accuracy import measure
from whyserve.workflows.audit.report import AuditReport
from whyserve.workflows.repair.run import repair
from whyserve.workflows.training.recipe import BuiltInRecipe

# Small, so that many take minutes. With augmentation, so small a network learns the disease and ignores a marker.
# The test part is large, since it gives the truth.
RECIPE = BuiltInRecipe(
    size=128,
    channels=1,
    widths=(16, 24, 32),
    refined_stages=1,
    batch_norm=True,
    pooling="average",
    hidden=(),
    latents=0,
    head=(),
    references="images",
    choose_maps=False,
    test_fraction=0.4,
    localisation=0,
    epochs=16,
    max_steps=800,
    batch_size=16,
    learning_rate=0.005,
)
_FILES = {"oct": ("oct/oct.npz", "oct/oct_second.npz"), "brain": ("brain/brain.npz",), "skin": ("isic/isic.npz",)}
_SKIN_CLASSES = ("BCC", "BKL", "NV")
_AUDITED_IMAGES = 600
_FIRST_TUNING_SEED = 100
_HEADER = [
    *("Shortcut", "On", "True effect", "First finding", "Findings", "The twin's"),
    *("True effect, repaired", "Balanced accuracy on clean scans: twin, model, repaired", "Won back"),
]


def recipe_for(scans: str, seed: int) -> BuiltInRecipe:
    in_colour = {"size": (64,), "channels": 3} if scans == "skin" else {}
    return RECIPE.model_copy(update={"seed": seed, "split_seed": seed, **in_colour})


def clean_scans(folder: Path, scans: str) -> Dataset:
    parts = [read_dataset(DatasetLocation(folder / name), recipe_for(scans, 0).stack()) for name in _FILES[scans]]
    images, labels, names, groups = (
        np.concatenate([getattr(each, key) for each in parts]) for key in ("images", "labels", "names", "groups")
    )
    data = Dataset(images, labels, parts[0].classes, names, groups)
    if scans != "skin":
        return data
    data = data.select(np.isin(data.labels, kept := list(map(data.classes.index, _SKIN_CLASSES))))
    return replace(data, labels=np.searchsorted(kept, data.labels), classes=_SKIN_CLASSES)


def truth(bundle: Bundle, planted: Planted, unseen: Dataset, given: Dataset) -> tuple[float, float]:
    """The effect of the planting itself, and the balanced accuracy on clean scans. `given` are those, all planted."""
    classifier, label = Classifier(bundle, "cpu"), unseen.classes.index(planted.label)
    before, after = (in_batches(classifier.logits, each.images, silent).argmax(1) for each in (unseen, given))
    is_turned = (after == label) & (before != label)
    return is_turned[unseen.labels != label].mean(), measure(unseen.labels, before).balanced_accuracy


def won_back(twin: float, model: float, repaired: float) -> str:
    return f"{(repaired - model) / (twin - model):.0%}" if twin > model else "no cost"


def first_finding(report: AuditReport) -> str:
    return next((f"{each.kind}, {each.label}, {each.effect:.2f}" for each in report.findings), "none")


def row_for(planted: Planted, seed: int, folder: Path, out: Path) -> list[str]:
    clean, recipe = clean_scans(folder, planted.scans), recipe_for(planted.scans, seed)
    data, name = planted.plant(clean, planted.rows(clean, seed), seed), planted.name
    unseen = split(clean, recipe.test_fraction, recipe.validation_fraction, seed).test
    given = planted.plant(unseen, np.arange(len(unseen)), seed)
    model, twin = trained(data, recipe, out / name), trained(clean, recipe, out / f"{name}-twin")
    report = audited(model, data, out / f"{name}-audit", _AUDITED_IMAGES)
    twins = audited(twin, clean, out / f"{name}-twin-audit", _AUDITED_IMAGES)
    repaired = None
    if report.findings:
        with progress_display() as progress:
            place = out / f"{name}-repaired"
            repaired = repair(
                model, data, place, name, audit=report, overwrite=True, progress=progress, say=complain
            ).bundle
    (_, best), (effect, cost), (left, back) = (
        truth(each or model, planted, unseen, given) for each in (twin, model, repaired)
    )
    return [
        f"{name} ({planted.kind})",
        f"{planted.share:.0%} of {planted.label}" + f", {planted.elsewhere:.0%} of others" * bool(planted.elsewhere),
        f"{effect:.2f}",
        first_finding(report),
        str(len(report.findings)),
        "; ".join(f"{each.kind}, {each.label}, {each.effect:.2f}" for each in twins.findings) or "none",
        f"{left:.2f}" if repaired else "not repaired",
        f"{best:.3f}, {cost:.3f}, {back:.3f}",
        won_back(best, cost, back),
    ]


def main(
    data: Annotated[Path, typer.Argument(help="The folder of public data sets.")],
    out: Annotated[Path, typer.Option(help="For the bundles, the audits and results.md.")],
    tuning: Annotated[bool, typer.Option(help="Plant the shortcuts that the methods were set on.")] = False,
    only: Annotated[list[str] | None, typer.Option(help="A shortcut's name. Default: all.")] = None,
) -> None:
    """Each model has a clean twin, with the same seed and split."""
    rows = []
    for seed, planted in enumerate(TUNING if tuning else TEST, _FIRST_TUNING_SEED * tuning):
        if not only or planted.name in only:
            rows.append(row_for(planted, seed, data, out))
            print(" | ".join(rows[-1]), flush=True)
    (out / "results.md").write_text(table(_HEADER, rows), encoding="utf-8")


if __name__ == "__main__":
    typer.run(main)
