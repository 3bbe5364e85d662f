"""The options that say where a data set is and how to read it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from whyserve.cli.console import complain, progress_display
from whyserve.core.errors import DataError
from whyserve.core.types import Indices, TaskName, printable
from whyserve.model.bundle.card import PARTS, PATIENT_PIXELS_NOTICE

if TYPE_CHECKING:
    from whyserve.datasets.dataset import Dataset
    from whyserve.datasets.stack import ImageStack
    from whyserve.model.bundle.manifest import Manifest
    from whyserve.model.bundle.reading import Bundle

WORSE = 3  # the exit status when a comparison or a repair finds the model worse. 1 is an error, and 2 a wrong usage.

Part = Literal["train", "validation", "test", "all"]

DataArgument = Annotated[
    Path, typer.Argument(metavar="DATA", help="Class folders, a folder with a CSV of labels, or an .npz file.")
]
CsvOption = Annotated[Path | None, typer.Option(help="The CSV of labels. Default: the one in the folder.")]
LabelColumnOption = Annotated[str | None, typer.Option(help="The CSV's label column, or several as a,b,c.")]
GroupColumnOption = Annotated[str | None, typer.Option(help="The CSV's column of patients or lesions.")]
SkipOption = Annotated[bool, typer.Option("--skip-unreadable", help="List unreadable images and go on without them.")]
OutOption = Annotated[Path, typer.Option(help="The bundle's folder.")]
NameOption = Annotated[str | None, typer.Option(help="The model's name. Default: the folder's.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace a bundle that is already there.")]
KeepPixelsOption = Annotated[
    bool, typer.Option("--keep-patient-pixels", help="Store scans as the references. Any caller can read them.")
]


def read_data(
    flags: dict[str, Any],
    stack: "ImageStack",
    task: TaskName | None,
    group_pattern: str | None,
    will_split: bool = False,
) -> "Dataset":
    """Read the data set that a command's flags name, and say what was found."""
    from whyserve.datasets.reading import DatasetLocation, read_dataset, summary

    with progress_display() as progress:
        data = read_dataset(DatasetLocation.from_flags(flags, task, will_split), stack, group_pattern, progress)
    for line in summary(data):
        complain(line)
    return data


def announce_bundle(bundle: "Bundle", accuracy: bool = True) -> None:
    from whyserve.model.tasks import task_of

    metrics = bundle.manifest.metrics if accuracy else {}
    for part in PARTS:
        if scores := metrics.get(part):
            print(printable(f"{part}: " + "\n".join(task_of(bundle.manifest).measured_in_words(scores))))
    if "active_latents" in metrics:
        print(
            f"active latents: {metrics['active_latents']}, total correlation: {metrics['total_correlation']:.2f} nats"
        )
    if bundle.manifest.maps:
        print(printable(bundle.manifest.maps.in_words()))
    if concepts := bundle.manifest.concepts:
        print(f"{len(concepts.items)} concepts. {concepts.verdict()}")
    if bundle.manifest.holds_patient_pixels:
        complain(PATIENT_PIXELS_NOTICE)
    print(f"Wrote {bundle.manifest.name} {bundle.version} to {bundle.folder}")
    if assessment := metrics.get("assessment"):
        print(printable("\n".join(["", *assessment])))


def part_of(data: "Dataset", part: Part, manifest: "Manifest") -> tuple["Dataset", Indices]:
    """The part's images, and their rows in the data."""
    import numpy as np

    from whyserve.datasets.model_split import as_split_for

    if part == "all":
        return data, np.arange(len(data))
    data = as_split_for(data, manifest)
    if data.parts is not None and part in data.parts:
        return data.select(rows := np.flatnonzero(data.parts == part)), rows
    raise DataError(f"Neither the data nor the model's recipe gives a {part} part. Pass --part all, or another part.")
