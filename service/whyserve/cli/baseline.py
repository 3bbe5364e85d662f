"""`whyserve baseline`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from whyserve.cli import data as shared
from whyserve.cli.choice import open_local
from whyserve.cli.console import complain, progress_display


def baseline(
    scans: Annotated[
        Path, typer.Argument(exists=True, file_okay=False, help="A tree of the site's scans, unlabelled.")
    ],
    out: shared.OutOption,
    model: Annotated[str | None, typer.Option(help="A model's name, or a bundle's folder.")] = None,
    name: Annotated[
        str | None, typer.Option(help="The new bundle's name. Default: the model's, as a new version.")
    ] = None,
    overwrite: shared.OverwriteOption = False,
) -> None:
    """Write a new bundle that measures drift from these scans. It keeps none of them."""
    import numpy as np

    from whyserve.api.model import Model
    from whyserve.api.results import Failure
    from whyserve.core.options import PredictOptions
    from whyserve.core.settings import read_settings
    from whyserve.datasets.tree import find_scans
    from whyserve.explain.planning import read_options
    from whyserve.images.sample import Sample
    from whyserve.model.bundle.writing import bundle_name, check_destination, write_bundle
    from whyserve.workflows.baseline import MOST_SCANS, with_baseline
    from whyserve.workflows.scoring import scored

    bundle, settings = open_local(model), read_settings()
    name = bundle_name(out, name or bundle.manifest.name)
    check_destination(out, overwrite)
    with progress_display(long_stages=True) as progress:
        found = find_scans([scans], read_options(PredictOptions(), bundle.manifest.input, settings), progress).scans
        chosen = [found[at] for at in np.sort(np.random.default_rng(0).permutation(len(found))[:MOST_SCANS])]

        def samples() -> Iterator[tuple[Sample, str]]:
            """As a server measures a volume by its key frame, so does this."""
            for done, (scan, result) in enumerate(scored(Model(bundle, settings), chosen, include="input"), 1):
                if isinstance(result, Failure):
                    complain(f"Left out: {scan.name}: {result.error}")
                elif result.input is not None:
                    yield Sample(result.input, result.geometry), str(scan.name.parent)
                progress("Taking the baseline", done, len(chosen))

        manifest, files = with_baseline(bundle, samples(), "site", settings.device)
    written = write_bundle(out, manifest.model_copy(update={"name": name}), files, overwrite)
    shared.announce_bundle(written, accuracy=False)
