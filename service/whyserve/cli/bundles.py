"""`whyserve import`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from whyserve.cli import data as shared
from whyserve.cli.console import complain, progress_display
from whyserve.core.types import TaskName
from whyserve.model.bundle.manifest import DEFAULT_CONCEPTS


def import_classifier(
    source: Annotated[
        str, typer.Argument(help="An .onnx file, a Hugging Face name or folder, or ResNet-18 or -50 weights.")
    ],
    out: shared.OutOption,
    labels: Annotated[
        str | None,
        typer.Option(help="The classes in order: a,b,c, or a file with one on each line. Default: the source's."),
    ] = None,
    task: Annotated[
        TaskName | None, typer.Option(help="Default: what the source says; multi_label if it ends in a sigmoid.")
    ] = None,
    thresholds: Annotated[
        str | None, typer.Option(help="Multi-label: one probability, or one per finding. Default: from --data, or 0.5.")
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(help="Labelled images that it was not trained on, to check, calibrate and explain it."),
    ] = None,
    size: Annotated[
        str | None,
        typer.Option(
            metavar="[D,]H,W", help="The input's axes, or one side. Default: the source's, or 224 for weights."
        ),
    ] = None,
    window: Annotated[
        str | None,
        typer.Option(metavar="C,W", help="Scale real values in this window to [0, 1], such as 40,400 for CT."),
    ] = None,
    preprocess: Annotated[
        Path | None, typer.Option(help="MONAI's transforms as JSON, or a MONAI bundle's inference.json.")
    ] = None,
    neighbours: Annotated[int, typer.Option(help="Fill the channels with this many adjacent slices.")] = 1,
    channels: Annotated[
        str | None,
        typer.Option(help="How many, or the sequences' names in order, as t1,t2,flair. Default: the source's."),
    ] = None,
    crop: Annotated[
        str | None,
        typer.Option(
            metavar="FRACTION", help="Take this central share of the short side, or none. Default: the hub's."
        ),
    ] = None,
    resize: Annotated[
        str | None, typer.Option(metavar="FILTER", help="Such as bilinear or bicubic. Default: the hub's, or lanczos.")
    ] = None,
    mean: Annotated[
        str | None,
        typer.Option(help="Subtracted from pixels in [0, 1]: one value, or r,g,b. Default: the source's, or --data's."),
    ] = None,
    std: Annotated[str | None, typer.Option(help="Then divides them. Give both or neither.")] = None,
    layer: Annotated[
        str | None, typer.Option(help="The feature layer: a module, node or tensor. Default: the last.")
    ] = None,
    calibrate: Annotated[bool, typer.Option(help="Fit the probabilities to --data, or keep its own.")] = True,
    choose_maps: Annotated[bool, typer.Option(help="Choose the main map on --data, or keep the default.")] = True,
    concepts: Annotated[int, typer.Option(help="How many concepts to fit to --data, or 0.")] = DEFAULT_CONCEPTS,
    bgr: Annotated[bool, typer.Option("--bgr", help="ONNX: the graph takes blue first.")] = False,
    output_name: Annotated[str | None, typer.Option(help="ONNX: the output that holds the class scores.")] = None,
    output_kind: Annotated[str | None, typer.Option(help="ONNX: logits or probabilities. Default: detected.")] = None,
    checkpoint_key: Annotated[str | None, typer.Option(help="Weights: which of several, such as model_ema.")] = None,
    unchecked: Annotated[
        bool, typer.Option("--unchecked", help="Import it even if it is near chance, or its scores hardly vary.")
    ] = False,
    keep_patient_pixels: shared.KeepPixelsOption = False,
    name: shared.NameOption = None,
    csv: shared.CsvOption = None,
    label_column: shared.LabelColumnOption = None,
    group_column: shared.GroupColumnOption = None,
    skip_unreadable: shared.SkipOption = False,
    overwrite: shared.OverwriteOption = False,
) -> None:
    """Make a bundle from an existing model."""
    arguments = dict(locals())
    from whyserve.model.bundle.origins import origin_of
    from whyserve.model.bundle.writing import bundle_name, check_destination

    bundle_name(out, name)  # These two are refused before the wait for PyTorch.
    check_destination(out, overwrite)
    complain("Reading and checking the model...")
    from whyserve.workflows.importing import pipeline, sources
    from whyserve.workflows.importing.labels import read_labels

    arguments["labels"] = None if labels is None else read_labels(labels)
    read, origin = partial(sources.read_classifier, source), origin_of(source)
    with progress_display() as progress:
        bundle = pipeline.import_classifier(read, origin, arguments, complain, progress)
    shared.announce_bundle(bundle)
