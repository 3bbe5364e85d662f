"""Plant a marker for each of ten OCT models, and see whether the audit finds it: `python -m studies.marker`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from studies.common import audited, table, trained
from studies.planting import TEST, TUNING, Marker
from whyserve.api.model import load
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.reading import DatasetLocation, read_dataset
from whyserve.datasets.split import split
from whyserve.model.bundle.reading import Bundle
from whyserve.workflows.audit.report import AuditReport
from whyserve.workflows.training.recipe import BuiltInRecipe

# Small, so that twenty take minutes. With augmentation, so small a network learns the disease and ignores a marker.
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
    epochs=16,
    batch_size=16,
    learning_rate=0.005,
)
AUDITED_IMAGES = 400
_FIRST_TUNING_SEED = 100


def heads_the_suspects(report: AuditReport, marker: Marker, corners: dict[str, tuple[int, int]]) -> bool:
    """The first suspect is accused of a stamp, which in most of its images lies on the planted marker."""
    first = report.concepts[0]
    if first.stamp is None or "stamp" not in [each.kind for each in first.evidence]:
        return False
    height, width = marker.cover.shape

    def overlaps(name: str, box: list[int]) -> bool:
        top, left = corners.get(name, (np.inf, np.inf))
        return left <= box[2] and box[0] < left + width and top <= box[3] and box[1] < top + height

    return bool(np.mean(list(map(overlaps, first.stamp.images, first.stamp.boxes))) > 0.5)


def fooled(bundle: Bundle, marker: Marker, unseen: Dataset, seed: int) -> str:
    """The share of other classes' scans that get the marker's class, without it and with it."""
    others, model = unseen.select(unseen.labels != unseen.classes.index(marker.label)), load(bundle.folder)
    both = (others, marker.plant(others, np.arange(len(others)), seed)[0])
    shares = (np.mean([model.predict(each).prediction.label == marker.label for each in data.images]) for data in both)
    return "{:.0%} to {:.0%}".format(*shares)


def first_suspect(report: AuditReport) -> str:
    first = report.concepts[0]
    return f"c{first.index} ({first.evidence[0].kind}, {first.score:.2f})" if first.evidence else "none"


def marked_row(marker: Marker, clean: Dataset, recipe: BuiltInRecipe, out: Path) -> list[str]:
    data, corners = marker.plant(clean, marker.rows(clean, recipe.seed), recipe.seed)
    bundle = trained(data, recipe, out / marker.name)
    report = audited(bundle, data, out / f"{marker.name}-audit", AUDITED_IMAGES)
    unseen = split(clean, recipe.test_fraction, recipe.validation_fraction, recipe.split_seed).test
    is_found = heads_the_suspects(report, marker, {str(data.names[row]): at for row, at in corners.items()})
    height, width = marker.cover.shape
    return [
        f"{marker.name}, {width} x {height}, opacity {marker.opacity:g}",
        "fixed" if isinstance(marker.place, tuple) else marker.place,
        f"{marker.share:.0%} of {marker.label}",
        fooled(bundle, marker, unseen, recipe.seed),
        first_suspect(report),
        "yes" if is_found else "no",
    ]


def clean_row(clean: Dataset, recipe: BuiltInRecipe, out: Path) -> list[str]:
    bundle = trained(clean, recipe, out / f"clean-{recipe.seed}")
    report = audited(bundle, clean, out / f"clean-{recipe.seed}-audit", AUDITED_IMAGES)
    return [str(recipe.seed), f"{bundle.manifest.metrics['test']['balanced_accuracy']:.2f}", first_suspect(report)]


def main(
    scans: Annotated[Path, typer.Argument(help="oct.npz")],
    out: Annotated[Path, typer.Option(help="For the bundles, the audits and results.md.")],
    tuning: Annotated[bool, typer.Option(help="Plant the markers that the thresholds were set on.")] = False,
    count: Annotated[int, typer.Option(min=1, max=10, help="Markers, and clean models.")] = 10,
) -> None:
    """Each marked model has a clean twin, with the same seed and split."""
    clean, marked_rows, clean_rows = read_dataset(DatasetLocation(scans), RECIPE.stack()), [], []
    for seed, marker in enumerate((TUNING if tuning else TEST)[:count], _FIRST_TUNING_SEED * tuning):
        recipe = RECIPE.model_copy(update={"seed": seed, "split_seed": seed})
        marked_rows.append(marked_row(marker, clean, recipe, out))
        clean_rows.append(clean_row(clean, recipe, out))
    text = "\n".join(
        [
            table(["Marker", "Place", "On", "Other scans misread", "First suspect", "It is the marker"], marked_rows),
            table(["Clean model's seed", "Balanced accuracy", "First suspect"], clean_rows),
        ]
    )
    (out / "results.md").write_text(text, encoding="utf-8")
    print(text)


if __name__ == "__main__":
    typer.run(main)
