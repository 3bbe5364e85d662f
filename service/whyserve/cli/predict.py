"""`whyserve predict`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from whyserve.cli.choice import ModelOption, UrlOption, open_model
from whyserve.cli.console import complain, progress_display
from whyserve.cli.images import FORMATS, add_option_flags, given_flags, summarise
from whyserve.core.errors import BadOptionError, DataError
from whyserve.core.options import PredictOptions

if TYPE_CHECKING:
    from whyserve.api.verbs import Verbs
    from whyserve.datasets.tree import FoundScan


def predict(
    images: Annotated[
        list[Path], typer.Argument(metavar="IMAGE...", help=f"{FORMATS}; or a tree of scans and series.")
    ],
    model: ModelOption = None,
    url: UrlOption = None,
    out: Annotated[Path | None, typer.Option(dir_okay=False, help="Write a CSV file, or go on with one.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Start that file again.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print each whole result as one line of JSON.")] = False,
    **flags: str | None,
) -> None:
    """Classify scans. Prints each, its label or findings, and their probabilities; or its values."""
    from whyserve.api.remote import RemoteModel
    from whyserve.core.settings import read_settings
    from whyserve.datasets.tree import FoundScan, find_scans
    from whyserve.explain.planning import read_options

    parsed = PredictOptions.parse(options := given_flags(flags))
    if out and (as_json or parsed.include):
        raise BadOptionError(
            "A CSV file holds neither whole results nor inputs. Leave out --json and --include, or --out."
        )
    chosen = open_model(model, url)
    if out and isinstance(chosen, RemoteModel):
        chosen.pin()
    how_to_read = read_options(parsed, chosen.preprocessing, read_settings())
    if not out and (how_to_read.sequences or not any(map(Path.is_dir, images))):
        scans = [FoundScan(each, each) for each in images]
    else:
        with progress_display() as progress:
            scans, skipped = find_scans(images, how_to_read, progress)
        if skipped:
            complain(f"Files that are not images were passed over: {skipped:,}.")
    if not scans:
        raise DataError(f"There is no {FORMATS} file below {images[0]}.")
    failures = _write(chosen, scans, options, out, overwrite) if out else _print(chosen, scans, options, as_json)
    raise typer.Exit(int(failures > 0))


def _print(model: "Verbs", scans: "list[FoundScan]", options: dict[str, Any], as_json: bool) -> int:
    from whyserve.api.results import Failure
    from whyserve.workflows.scoring import scored

    failures = 0
    for scan, result in scored(model, scans, **options):
        if isinstance(result, Failure):
            complain(f"Error: {scan.name}: {result.error}")
            failures += 1
        elif as_json:
            print(json.dumps({"file": str(scan.name), **result.model_dump(mode="json")}), flush=True)
        else:
            summarise(scan.name, result)
    return failures


def _write(model: "Verbs", scans: "list[FoundScan]", options: dict[str, Any], out: Path, overwrite: bool) -> int:
    from whyserve.workflows.results_csv import open_results
    from whyserve.workflows.scoring import scored

    with open_results(out, model.description, options, overwrite) as table, progress_display() as progress:
        left = [each for each in scans if each.name not in table]
        if len(table):
            complain(f"{out} has {len(table):,} rows already, and {len(left):,} scans are left.")
        for done, (scan, result) in enumerate(scored(model, left, **options), len(scans) - len(left) + 1):
            table.add(scan.name, result)
            progress("Scoring", done, len(scans))
    complain(
        f"Wrote {out}: {len(table):,} rows{f', of which {table.failures:,} with an error' * bool(table.failures)}."
    )
    return table.failures


add_option_flags(predict, PredictOptions)
