"""`whyserve train`."""

from typing import Annotated

import typer

from whyserve.cli import data as shared
from whyserve.cli.console import complain, progress_display
from whyserve.core.types import TaskName


def train(
    data: shared.DataArgument,
    out: shared.OutOption,
    recipe: Annotated[
        str | None,
        typer.Option(help="A shipped recipe's name, or a TOML file. Default: the default recipe for such data."),
    ] = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one key of the recipe; repeatable.")
    ] = None,
    task: Annotated[TaskName | None, typer.Option(help="Default: whichever the labels show.")] = None,
    name: shared.NameOption = None,
    csv: shared.CsvOption = None,
    label_column: shared.LabelColumnOption = None,
    group_column: shared.GroupColumnOption = None,
    skip_unreadable: shared.SkipOption = False,
    keep_patient_pixels: shared.KeepPixelsOption = False,
    overwrite: shared.OverwriteOption = False,
) -> None:
    """Train a model and write its bundle. Repeat the command to resume a run that was stopped."""
    from whyserve.core.settings import read_settings
    from whyserve.datasets.reading import DatasetLocation, read_dataset
    from whyserve.datasets.slice_order import ordered_stacks
    from whyserve.images.preprocessing import spelt
    from whyserve.model.bundle.writing import bundle_name, check_destination
    from whyserve.workflows.training.recipe_files import asks_for_pretrained, read_recipe, recipe_for

    name, device = bundle_name(out, name), read_settings().device
    check_destination(out, overwrite)
    source = DatasetLocation.from_flags(locals(), task)
    chosen = recipe_for(source, recipe, overrides or (), complain)
    if chosen.dimensions == 3:
        complain(f"The model takes whole volumes, as {spelt(chosen.preprocessing().size)} voxels.")
    dataset = shared.read_data(locals(), chosen.stack(), task, chosen.group_pattern, will_split=True)
    if (
        recipe is None
        and chosen.dimensions != 3
        and ordered_stacks(dataset)
        and not asks_for_pretrained(overrides or ())
    ):
        complain("The images are the slices of volumes, in order, so the recipe is default-slices.")
        read_as, chosen = chosen.preprocessing(), read_recipe("default-slices", overrides or ())
        if chosen.preprocessing() != read_as:  # The order shows only once the data is read, at another recipe's size.
            with progress_display() as progress:
                dataset = read_dataset(source, chosen.stack(), chosen.group_pattern, progress)

    from whyserve.workflows.training import pipeline

    with progress_display(long_stages=True) as progress:
        bundle = pipeline.train(
            dataset,
            chosen,
            out,
            name,
            overwrite=overwrite,
            keep_patient_pixels=keep_patient_pixels,
            device=device,
            progress=progress,
            say=complain,
        )
    shared.announce_bundle(bundle)
