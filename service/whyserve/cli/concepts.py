"""`whyserve concepts`."""

from pathlib import Path
from typing import Annotated

import typer

from whyserve.cli import data as shared
from whyserve.cli.choice import open_local
from whyserve.cli.console import complain, progress_display
from whyserve.core.errors import ConfigurationError
from whyserve.model.bundle.manifest import DEFAULT_CONCEPTS, MOST_CONCEPTS


def concepts(
    data: shared.DataArgument,
    out: shared.OutOption,
    model: Annotated[str | None, typer.Option(help="A model's name, or a bundle's folder.")] = None,
    count: Annotated[
        int | None, typer.Option(min=1, max=MOST_CONCEPTS, help=f"How many to fit. Default: {DEFAULT_CONCEPTS}.")
    ] = None,
    examples: Annotated[
        bool, typer.Option("--examples", help="Store patches of each concept in the bundle. They are patient pixels.")
    ] = False,
    keep: Annotated[
        bool, typer.Option("--keep", help="Keep the model's concepts and names: only check them, and find patches.")
    ] = False,
    atlas: Annotated[Path | None, typer.Option(help="The page of patches. Default: OUT.atlas.html.")] = None,
    name: shared.NameOption = None,
    csv: shared.CsvOption = None,
    label_column: shared.LabelColumnOption = None,
    group_column: shared.GroupColumnOption = None,
    skip_unreadable: shared.SkipOption = False,
    overwrite: shared.OverwriteOption = False,
) -> None:
    """Write a new bundle with a dictionary of concepts, and an atlas to name them from."""
    from whyserve.core.settings import read_settings
    from whyserve.core.storage.atomic import replacing
    from whyserve.datasets.model_split import as_split_for
    from whyserve.datasets.stack import SpooledStack
    from whyserve.model.bundle.writing import bundle_name, check_destination, write_bundle
    from whyserve.render.figures.atlas import render
    from whyserve.workflows.concepts.fitter import ConceptFitter, check_feature_map

    bundle, name = open_local(model), bundle_name(out, name)
    old, atlas = bundle.manifest, atlas or out.resolve().with_name(f"{out.resolve().name}.atlas.html")
    check_feature_map(old)
    check_destination(out, overwrite)
    if atlas.is_dir() or atlas.resolve().is_relative_to(out.resolve()):
        raise ConfigurationError("The atlas shows patients' scans. Give --atlas a file outside the bundle's folder.")
    if keep and (count or not old.concepts):
        raise ConfigurationError("--keep needs a model that has concepts, and takes no --count.")
    if not keep and old.concepts and any(each.name for each in old.concepts.items):
        if out.resolve() == bundle.folder.resolve():
            raise ConfigurationError("A new fit would lose this bundle's names. Choose another --out, or pass --keep.")
        complain("The new concepts will have no names. To keep the model's own, pass --keep.")
    dataset = shared.read_data(
        locals(), SpooledStack(old.input), old.task, old.origin.get("recipe", {}).get("group_pattern")
    )
    with progress_display(long_stages=True) as progress:
        fitter = ConceptFitter(bundle, as_split_for(dataset, old), read_settings().device, progress)
        if keep:
            fitter.keep()
        else:
            fitter.fit(count or DEFAULT_CONCEPTS)
        found = fitter.examples()
        manifest, files = fitter.contents(found if examples else None)
    written = write_bundle(out, manifest.model_copy(update={"name": name}), files, overwrite)
    shared.announce_bundle(written, accuracy=False)
    if old.baseline and not keep:
        complain("The new concepts are not watched for drift until you run `whyserve baseline`.")
    with replacing(atlas) as partial:
        partial.write_text(render(written, found), encoding="utf-8")
    print(f"Wrote {atlas}. Look at it, then name the concepts with `whyserve name-concepts`.")
