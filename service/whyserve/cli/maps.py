"""`whyserve choose-maps`."""

from typing import Annotated

import typer

from whyserve.cli import data as shared
from whyserve.cli.choice import open_local
from whyserve.cli.console import progress_display
from whyserve.core.errors import DataError


def choose_maps(
    data: shared.DataArgument,
    out: shared.OutOption,
    model: Annotated[str | None, typer.Option(help="A model's name, or a bundle's folder.")] = None,
    part: Annotated[
        shared.Part | None, typer.Option(help="Default: validation, where the data or the recipe gives one, else all.")
    ] = None,
    name: shared.NameOption = None,
    csv: shared.CsvOption = None,
    label_column: shared.LabelColumnOption = None,
    group_column: shared.GroupColumnOption = None,
    skip_unreadable: shared.SkipOption = False,
    overwrite: shared.OverwriteOption = False,
) -> None:
    """Write a new bundle that knows its main map, as chosen on validation images."""
    from whyserve.core.settings import read_settings
    from whyserve.datasets.stack import ImageStack
    from whyserve.model.bundle.writing import bundle_name, check_destination, write_bundle
    from whyserve.workflows import map_choice

    bundle, name = open_local(model), bundle_name(out, name)
    old, recipe = bundle.manifest, bundle.manifest.origin.get("recipe", {})
    check_destination(out, overwrite)
    dataset = shared.read_data(locals(), ImageStack(old.input), old.task, recipe.get("group_pattern"))
    dataset, _ = shared.part_of(dataset, part or ("validation" if recipe or dataset.parts is not None else "all"), old)
    if len(dataset) < map_choice.FEWEST_IMAGES:
        raise DataError(f"The choice needs {map_choice.FEWEST_IMAGES} images, and that part has {len(dataset)}.")
    with progress_display(long_stages=True) as progress:
        choice = map_choice.choose_maps(bundle, dataset, read_settings().device, progress)
    contents = map_choice.with_choice(old.model_copy(update={"name": name}), bundle.contents(), choice)
    shared.announce_bundle(write_bundle(out, *contents, overwrite), accuracy=False)
