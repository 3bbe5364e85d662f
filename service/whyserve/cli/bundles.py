"""`whyserve import` and `whyserve name-latents`."""

from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from whyserve.cli import data as shared
from whyserve.cli.console import complain
from whyserve.errors import ConfigurationError, describe, quoted


def import_classifier(
    source: Annotated[str, typer.Argument(help="An .onnx file, ResNet-18 or -50 weights, or their hub name.")],
    out: shared.OutOption,
    labels: Annotated[
        str | None, typer.Option(help="The classes in order: a,b,c, or a file with one on each line. Default: numbers.")
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(help="Images like its training data, for references and out-of-distribution warnings."),
    ] = None,
    size: Annotated[
        int | None, typer.Option(help="The input's side. Default: the source's, or 224 for weights.")
    ] = None,
    channels: Annotated[int | None, typer.Option(help="1 or 3. Default: the source's.")] = None,
    mean: Annotated[
        str | None,
        typer.Option(help="Subtracted from pixels in [0, 1]: one value, or r,g,b. Default: ImageNet's; ONNX 0."),
    ] = None,
    std: Annotated[str | None, typer.Option(help="Then divides them. Default: ImageNet's; ONNX 1.")] = None,
    bgr: Annotated[bool, typer.Option("--bgr", help="ONNX: the graph takes blue first.")] = False,
    output_name: Annotated[str | None, typer.Option(help="ONNX: the output that holds the class scores.")] = None,
    output_kind: Annotated[str | None, typer.Option(help="ONNX: logits or probabilities. Default: detected.")] = None,
    name: shared.NameOption = None,
    skip_unreadable: shared.SkipOption = False,
    overwrite: shared.OverwriteOption = False,
) -> None:
    """Make a bundle from an existing classifier."""
    from whyserve.bundle.writing import bundle_name, check_destination, write_bundle
    from whyserve.data.reading import Source
    from whyserve.importing.settings import ImportSettings

    name = bundle_name(out, name)
    check_destination(out, overwrite)
    try:
        settings = ImportSettings(
            size=size,
            channels=channels,
            mean=mean and mean.split(","),
            std=std and std.split(","),
            bgr=bgr,
            output_name=output_name,
            output_kind=output_kind,
        )
    except ValidationError as error:
        raise ConfigurationError(describe(error, "option")) from None

    from whyserve.importing import bundling

    names = None if labels is None else bundling.read_labels(labels)
    complain("Reading and checking the classifier...")
    imported = bundling.read_classifier(source, settings)
    spec = imported.spec
    details = ", ".join(f"{key} {value}" for key, value in imported.details.items())
    complain(f"{imported.classes} classes, input {spec.channels} x {spec.size} x {spec.size}, {details}")
    images = None
    if data is not None:
        images = shared.read_data(Source(data, skip_unreadable), spec.size, spec.channels, spec.background)
    shared.announce_bundle(write_bundle(out, *bundling.package(imported, source, name, names, images), overwrite))


def name_latents(
    model: Annotated[Path, typer.Argument(help="The bundle's folder.")],
    names: Annotated[list[str], typer.Argument(metavar="INDEX=NAME...", help="An empty name removes one.")],
) -> None:
    """Name latents in a bundle. The names show in responses, figures and audits."""
    from whyserve.bundle.reading import open_bundle
    from whyserve.bundle.writing import rename_latents

    changes = {}
    for text in names:
        index, equals, name = text.removeprefix("z").partition("=")
        if not equals or not index.isdecimal():
            raise ConfigurationError(f"Write each name as INDEX=NAME, such as 3=slant, not {quoted(text)}.")
        changes[int(index)] = name.strip() or None
    bundle = rename_latents(open_bundle(model), changes)
    print(f"{bundle.manifest.name} is now version {bundle.version}. A running server shows the names once restarted.")
