"""`whyserve evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from whyserve.cli import data as shared
from whyserve.cli.choice import ModelOption, open_local
from whyserve.cli.console import complain, progress_display
from whyserve.core.errors import ConfigurationError, DataError
from whyserve.core.types import printable

if TYPE_CHECKING:
    from whyserve.model.metrics.accuracy import Accuracy
    from whyserve.workflows.evaluation.diagnostic import Diagnostics
    from whyserve.workflows.evaluation.run import Evaluation


def evaluate(
    data: shared.DataArgument,
    model: ModelOption = None,
    out: Annotated[
        Path | None, typer.Option(help="The JSON file; a page goes beside it. Default: evaluation-MODEL.json.")
    ] = None,
    part: Annotated[
        shared.Part | None,
        typer.Option(help="Of the data's own split, else of the recipe's. Default: its own test, else all."),
    ] = None,
    by: Annotated[
        list[str] | None, typer.Option(help="A metadata column to report by. Default: each that has few levels.")
    ] = None,
    against: Annotated[
        str | None, typer.Option(help=f"Compare with this model. Exits with {shared.WORSE} if ours is clearly worse.")
    ] = None,
    images: Annotated[int, typer.Option(min=0, help="The most images to score; 0 gives accuracy alone.")] = 100,
    fuse: Annotated[str | None, typer.Option(help="The single methods, and the fusions' sources.")] = None,
    fusion: Annotated[str | None, typer.Option(help="The fusions to score. Default: all.")] = None,
    faithfulness: Annotated[bool, typer.Option(help="Score the maps against the model, and not only masks.")] = True,
    noise: Annotated[int, typer.Option(min=0, max=100, help="Also fuse with this many standard-normal maps.")] = 0,
    blur: Annotated[bool, typer.Option("--blur", help="Also score against a blurred baseline.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="Picks the images, and seeds the methods.")] = 0,
    csv: shared.CsvOption = None,
    label_column: shared.LabelColumnOption = None,
    group_column: shared.GroupColumnOption = None,
    skip_unreadable: shared.SkipOption = False,
) -> None:
    """Measure accuracy, calibration and the maps. Repeat the command to resume a run that was stopped."""
    from whyserve.core.options import ExplainOptions
    from whyserve.core.settings import read_settings
    from whyserve.datasets.stack import ImageStack
    from whyserve.explain.fusion import FUSIONS
    from whyserve.explain.planning import resolve
    from whyserve.workflows.evaluation import run

    bundle = open_local(model)
    plan = resolve(
        ExplainOptions.parse({"preset": "full", "fuse": fuse, "fusion": fusion or list(FUSIONS)}), bundle.manifest
    )
    out = out or Path(f"evaluation-{plan.model}.json")
    if out.is_dir():
        raise ConfigurationError(f"{out} is a folder. Give --out the name of a file.")
    other = open_local(against) if against else None
    if other and other.manifest.task != bundle.manifest.task:
        raise ConfigurationError(f"{other.manifest.name} is {other.manifest.task}, and {plan.model} is not.")
    recipe = bundle.manifest.origin.get("recipe", {})
    stack, task = ImageStack(bundle.manifest.input), bundle.manifest.task
    flags, pattern = locals(), recipe.get("group_pattern")
    dataset = theirs = shared.read_data(flags, stack, task, pattern, part not in (None, "all"))
    if other and other.manifest.input != bundle.manifest.input:
        theirs = shared.read_data(flags, ImageStack(other.manifest.input), task, pattern)
        if theirs.names.tolist() != dataset.names.tolist():
            raise DataError("The two models cannot read the same files. Take out those that were listed as unreadable.")
    part = part or ("test" if dataset.parts is not None and "test" in dataset.parts else "all")
    parameters = run.Parameters(
        part=part,
        images=images,
        fuse=plan.fuse,
        fusion=plan.fusion,
        extra_sources=plan.extra_sources,
        faithfulness=faithfulness,
        noise=noise,
        blur=blur,
        seed=seed,
        by=by or [],
    )
    chosen, rows = shared.part_of(dataset, part, bundle.manifest)
    rival = (other, theirs.images[rows]) if other else None
    if images and (faithfulness or chosen.masks is not None):
        complain("Scoring the maps can take minutes for each image on a CPU. --images 0 measures the answers alone.")
    with progress_display(long_stages=True) as progress:
        result = run.evaluate(bundle, read_settings(), chosen, plan, parameters, out, progress, rival)
    _summarise(result)
    print(f"Wrote {out} and {run.page_for(out)}")
    if result.comparison and result.comparison.is_worse:
        raise typer.Exit(shared.WORSE)


def _summarise(result: "Evaluation") -> None:
    from whyserve.workflows.evaluation import localisation, table

    if result.training_share:
        complain(f"Warning: about {result.training_share:.0%} of these images were trained on. Try --part test.")
    if result.subgroups and result.subgroups.worst:
        print(printable(f"The worst group: {result.subgroups.worst.summary}"))
    if found := result.comparison:
        if found.other_training_share:
            complain(f"Warning: about {found.other_training_share:.0%} of these images trained {found.other.name}.")
        print(f"{printable(found.summary)} The page lists {len(found.changed)} scans whose answer changed.")
    if result.accuracy and result.diagnostics:
        _summarise_classes(result.accuracy, result.diagnostics, result.parameters.part)
    if result.errors:
        print(f"On {result.errors.images} images (part: {result.parameters.part}):")
        print(printable("\n".join(f"  {name}: {each.in_words()}" for name, each in result.errors.values.items())))
    if result.volumes:
        print(f"By volume: {result.volumes.in_words()}.")
    if places := result.localisation:
        print(
            printable(f"\nMaps against the masks of {len(places.images)} images.\n\n{localisation.as_markdown(places)}")
        )
    if result.table:
        which = "correctly classified images" if result.accuracy else "images"
        print(f"\nFaithfulness on {len(result.scored)} {which}. {table.as_markdown(result.table)}")


def _summarise_classes(scores: "Accuracy", found: "Diagnostics", part: str) -> None:
    from whyserve.model.tasks.base import findings_in_words

    print(
        "Accuracy {:.4f} ({:.4f} to {:.4f}),".format(scores.accuracy, *scores.accuracy_interval),
        "balanced {:.4f} ({:.4f} to {:.4f}),".format(scores.balanced_accuracy, *scores.balanced_accuracy_interval),
        f"on {scores.images} images (part: {part}).",
    )
    for line in findings_in_words(found.model_dump()["classes"]):
        print(printable(line))
    error, ends = found.reliability.error, found.reliability.error_interval
    print("Expected calibration error {:.3f} ({:.3f} to {:.3f}).".format(error, *ends))
    if sets := found.sets:
        print(
            f"Of the prediction sets, {sets.coverage.mean:.1%} hold the class; {sets.uncertain.mean:.1%} are uncertain."
        )
