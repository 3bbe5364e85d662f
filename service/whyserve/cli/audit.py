"""`whyserve audit`."""

from pathlib import Path
from typing import Annotated

import typer

from whyserve.cli import data as shared
from whyserve.cli.choice import ModelOption, UrlOption, open_local, open_model
from whyserve.cli.console import complain, progress_display
from whyserve.core.types import printable

_REQUESTS_IN_FLIGHT = 8


def audit(
    data: shared.DataArgument,
    out: Annotated[Path, typer.Option(help="The folder for audit.html and audit.json.")],
    model: ModelOption = None,
    url: UrlOption = None,
    parallel: Annotated[
        int | None,
        typer.Option(min=1, max=256, help=f"Requests at once. Default: {_REQUESTS_IN_FLIGHT} with --url, else 1."),
    ] = None,
    images: Annotated[int, typer.Option(min=2, help="The most images to use, balanced by class.")] = 1000,
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="Picks the images.")] = 0,
    csv: shared.CsvOption = None,
    label_column: shared.LabelColumnOption = None,
    group_column: shared.GroupColumnOption = None,
    skip_unreadable: shared.SkipOption = False,
) -> None:
    """Look for shortcuts in a model. Repeat the command to resume an audit that was stopped."""
    from whyserve.api.remote import RemoteModel
    from whyserve.datasets.stack import ImageStack
    from whyserve.workflows.audit import run
    from whyserve.workflows.audit.report import JSON, PAGE

    chosen = open_model(model, url)
    if isinstance(chosen, RemoteModel):
        chosen.pin()
    described = chosen.description
    run.check_auditable(described)
    dataset = shared.read_data(
        locals(), ImageStack(described.input.preprocessing()), described.task, described.group_pattern
    )
    with progress_display(long_stages=True) as progress:
        report = run.audit(
            chosen,
            described,
            dataset,
            out,
            images=images,
            seed=seed,
            parallel=parallel or (_REQUESTS_IN_FLIGHT if url else 1),
            training_images=None if url else open_local(model).manifest.training_images,
            progress=progress,
            say=complain,
        )
    for caveat in report.caveats:
        complain(caveat)
    lines = [f"Finding {each.number} ({each.kind}): {each.summary}" for each in report.findings]
    print(printable("\n".join(lines or ["No shortcut was found."])))
    print(f"Wrote {out / PAGE} and {out / JSON}")
