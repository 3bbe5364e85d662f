"""`whyserve name-latents` and `whyserve name-concepts`."""

from pathlib import Path
from typing import Annotated

import typer

from whyserve.core.errors import ConfigurationError, quoted
from whyserve.model.bundle.reading import Bundle, open_bundle
from whyserve.model.bundle.writing import rename_concepts, rename_latents

BundleArgument = Annotated[Path, typer.Argument(help="The bundle's folder.")]
Names = Annotated[list[str], typer.Argument(metavar="INDEX=NAME...", help="An empty name removes one.")]


def name_latents(model: BundleArgument, names: Names) -> None:
    """Name latents in a bundle. The names show in responses, figures and audits."""
    changes = _parse(names, "z", "slant")
    _announce(rename_latents(open_bundle(model), changes))


def name_concepts(
    model: BundleArgument,
    names: Names,
    model_labelled: Annotated[
        bool, typer.Option("--model-labelled", help="Mark these names as chosen by a model, and not by a person.")
    ] = False,
) -> None:
    """Name concepts in a bundle, from its atlas. The names show in responses, figures and audits."""
    changes = _parse(names, "c", "fluid")
    _announce(rename_concepts(open_bundle(model), changes, model_labelled))


def _parse(names: list[str], prefix: str, example: str) -> dict[int, str | None]:
    changes = {}
    for text in names:
        index, equals, name = text.removeprefix(prefix).partition("=")
        if not equals or not index.isdecimal():
            raise ConfigurationError(f"Write each name as INDEX=NAME, such as 3={example}, not {quoted(text)}.")
        changes[int(index)] = name.strip() or None
    return changes


def _announce(bundle: Bundle) -> None:
    print(f"{bundle.manifest.name} is now version {bundle.version}.")
