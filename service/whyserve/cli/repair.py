"""`whyserve repair`."""

from pathlib import Path
from typing import Annotated

import typer

from whyserve.cli import data as shared
from whyserve.cli.choice import open_local
from whyserve.cli.console import complain, progress_display
from whyserve.core.errors import ConfigurationError
from whyserve.core.types import printable


def repair(
    data: shared.DataArgument,
    out: shared.OutOption,
    model: Annotated[str | None, typer.Option(help="A model's name, or a bundle's folder.")] = None,
    audit: Annotated[
        Path | None, typer.Option(help="An audit's folder. Without it or --by, the repair looks for findings itself.")
    ] = None,
    finding: Annotated[
        list[int] | None, typer.Option(help="Only this of the audit's findings, counted from 1. Repeat it for several.")
    ] = None,
    by: Annotated[list[str] | None, typer.Option(help="A metadata column, such as the site, to balance by.")] = None,
    name: shared.NameOption = None,
    csv: shared.CsvOption = None,
    label_column: shared.LabelColumnOption = None,
    group_column: shared.GroupColumnOption = None,
    skip_unreadable: shared.SkipOption = False,
    keep_patient_pixels: shared.KeepPixelsOption = False,
    overwrite: shared.OverwriteOption = False,
) -> None:
    """Train a model on until its shortcuts are of no use to it, and write a new bundle unless it got worse."""
    from whyserve.core.settings import read_settings
    from whyserve.datasets.stack import SpooledStack
    from whyserve.model.bundle.writing import bundle_name, check_destination
    from whyserve.workflows.audit.report import read_report
    from whyserve.workflows.repair import run
    from whyserve.workflows.repair.aims import chosen_findings
    from whyserve.workflows.shortcuts.effects import THRESHOLD

    parent, name, report = open_local(model), bundle_name(out, name), read_report(audit) if audit else None
    run.check_repairable(old := parent.manifest)
    if out.resolve() == parent.folder.resolve():
        raise ConfigurationError("A repair names its parent, and is compared with it. Choose another --out.")
    check_destination(out, overwrite)
    if finding and not report:
        raise ConfigurationError("--finding picks from an audit. Give its folder with --audit.")
    if report and not chosen_findings(report, finding or ()) and not by:
        raise ConfigurationError("The audit has no findings, so there is nothing to repair.")
    if report and report.model != parent.id:
        complain(f"The audit is of {report.model.name} {report.model.version}, which is another model or version.")
    pattern = old.origin.get("recipe", {}).get("group_pattern")
    dataset = shared.read_data(locals(), SpooledStack(old.input), old.task, pattern, will_split=True)
    with progress_display() as progress:
        proof, bundle = run.repair(
            parent,
            dataset,
            out,
            name,
            audit=report,
            findings=finding or (),
            by=by or (),
            overwrite=overwrite,
            keep_patient_pixels=keep_patient_pixels,
            device=read_settings().device,
            progress=progress,
            say=complain,
        )
    print(f"Trained {proof.trained}. On {proof.images} scans of {proof.patients} patients that it did not train on:")
    print(printable("\n".join(f"  {line}" for line in proof.in_words())))
    if bundle is None:
        complain(f"The repaired model is worse: {proof.failure}. Nothing was written.")
        raise typer.Exit(shared.WORSE)
    shared.announce_bundle(bundle, accuracy=False)
    if any(each.after >= THRESHOLD for each in proof.effects):
        complain(
            f"An effect is still {THRESHOLD} or more. Repair the new model again, or add scans that break the rule."
        )
