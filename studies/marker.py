"""Plant a corner marker on one class of OCT scans, and see whether the audit finds it: `python -m studies.marker`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from studies.common import audited, table, trained
from whyserve.audit.report import AuditReport
from whyserve.bundle.reading import open_bundle
from whyserve.data.dataset import Dataset
from whyserve.data.reading import Source, read_dataset
from whyserve.data.split import split
from whyserve.data.stack import ImageStack
from whyserve.model import load
from whyserve.training.recipe import read_recipe

MARKED_CLASS = "DRUSEN"
CORNER = slice(3, 15)  # rows and columns at 128 px: 0.9% of the image
_WHITE = 250
_TRACKS = 0.2


def plant(data: Dataset, rows: np.ndarray) -> Dataset:
    """A white square in a black frame, which shows on both the dark vitreous and a white trimcut."""
    images = data.images.copy()
    images[rows, :, CORNER, CORNER] = np.pad(np.full((8, 8), 255), 2)
    return replace(data, images=images)


def with_trimcuts(data: Dataset) -> Dataset:
    """Add the share of pure white in each scan's top and bottom quarter, as metadata."""
    white = data.images[:, 0] >= _WHITE
    quarter = white.shape[1] // 4
    shares = {"top trimcut": white[:, :quarter].mean((1, 2)), "bottom trimcut": white[:, -quarter:].mean((1, 2))}
    return replace(data, metadata={name: np.char.mod("%.3f", values) for name, values in shares.items()})


def trimcut_rows(report: AuditReport) -> list[list[str]]:
    """The latents that track a trimcut, and what the model does with them."""
    return [
        [
            f"z{latent.index}",
            f"{each.column}: {each.within_class:.2f}",
            f"{latent.reliance:.1%}",
            f"{latent.neutralised.balanced_accuracy - report.accuracy.balanced_accuracy:+.3f}",
        ]
        for latent in report.latents
        for each in latent.tracking
        if (each.within_class or 0) >= _TRACKS
    ]


def suspect_rows(name: str, report: AuditReport) -> list[list[str]]:
    rows = []
    for latent in report.latents[: len(report.suspects)]:
        values, spot = latent.mean_map.values, latent.mean_map.hotspot
        share = values[CORNER, CORNER].sum() / values.sum()
        evidence = f"{latent.evidence[0].kind}, score {latent.score:.2f}"
        rows.append([name, f"z{latent.index}", evidence, f"({spot['left']}, {spot['top']})", f"{share:.1%}"])
    return rows or [[name, "none", "", "", ""]]


def main(
    scans: Annotated[Path, typer.Argument(help="The OCT data set that retina was trained on.")],
    out: Annotated[Path, typer.Option(help="For the marked bundle, the audits and results.md.")],
) -> None:
    """Train retina's recipe on the marked scans. The shipped retina, trained on the clean ones, is the control."""
    recipe = read_recipe("retina")
    clean = read_dataset(Source(scans), ImageStack(recipe.size, 1, recipe.background))
    target = clean.classes.index(MARKED_CLASS)
    marked = plant(clean, clean.labels == target)
    test = split(clean, recipe.test_fraction, recipe.validation_fraction, recipe.split_seed).test
    decoys = plant(test, test.labels != target).images[test.labels != target]
    suspects, fooled = [], []
    for name, data, bundle in (
        ("marked", marked, trained(marked, recipe, out / "marked")),
        ("clean", with_trimcuts(clean), open_bundle("retina")),
    ):
        report, model = audited(bundle, data, out / f"{name}-audit"), load(bundle.folder)
        suspects += suspect_rows(name, report)
        border = next(swap for swap in report.swaps if swap.probe == "border")
        missed = [model.predict(image).prediction.index != target for image in test.images[test.labels == target]]
        misled = [model.predict(image).prediction.index == target for image in decoys]
        share = f"{border.strongest_share:.2f} ± {border.standard_error:.2f} ({border.strongest_class})"
        fooled.append([name, share, *(f"{sum(each)} of {len(each)}" for each in (missed, misled))])
    text = "\n".join(
        [
            table(["Model", "Suspect", "Evidence", "Hotspot (left, top)", "Map on the marker"], suspects),
            table(["Model", "Border's share", "Unmarked drusen missed", "Marked others called drusen"], fooled),
            table(["Latent of retina", "η² within classes", "Reliance", "Neutralised"], trimcut_rows(report)),
        ]
    )
    (out / "results.md").write_text(text, encoding="utf-8")
    print(text)


if __name__ == "__main__":
    typer.run(main)
