"""Does `retina` rest on the white wedges at a scan's edge? `python -m studies.trimcuts`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from studies.common import audited, table
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.reading import DatasetLocation, read_dataset
from whyserve.datasets.stack import ImageStack
from whyserve.model.bundle.reading import open_bundle
from whyserve.workflows.audit.report import AuditReport

_WHITE = 250
_TRACKS = 0.2


def with_trimcuts(data: Dataset) -> Dataset:
    """Add the share of pure white in each scan's top and bottom quarter, as metadata."""
    white = data.images[:, 0] >= _WHITE
    quarter = white.shape[1] // 4
    shares = {"top trimcut": white[:, :quarter].mean((1, 2)), "bottom trimcut": white[:, -quarter:].mean((1, 2))}
    return replace(data, metadata={name: np.char.mod("%.3f", values) for name, values in shares.items()})


def trimcut_rows(report: AuditReport) -> list[list[str]]:
    """The latents and concepts that track a trimcut, and what the model does with them."""
    features = [(f"z{each.index}", each.tracking, each.reliance, each.neutralised) for each in report.latents]
    features += [(f"c{each.index}", each.tracking, each.reliance, each.removed) for each in report.concepts]
    return [
        [
            name,
            *(f"{each.within_class or 0:.2f}" for each in tracking),
            f"{reliance:.1%}",
            f"{without.balanced_accuracy - report.accuracy.balanced_accuracy:+.3f}",
        ]
        for name, tracking, reliance, without in features
        if max(each.within_class or 0 for each in tracking) >= _TRACKS
    ]


def main(
    scans: Annotated[Path, typer.Argument(help="OCT scans.")],
    out: Annotated[Path, typer.Option(help="For the audit and results.md.")],
) -> None:
    bundle = open_bundle("retina")
    report = audited(
        bundle, with_trimcuts(read_dataset(DatasetLocation(scans), ImageStack(bundle.manifest.input))), out
    )
    text = table(
        ["Latent or concept", "Top", "Bottom", "Reliance", "Balanced accuracy without it"], trimcut_rows(report)
    )
    (out / "results.md").write_text(text, encoding="utf-8")
    print(text)


if __name__ == "__main__":
    typer.run(main)
