"""The `whyserve` command. Commands import their heavy parts when they run, so that --help is quick."""

import io
import sys
from typing import Annotated

import typer

from whyserve._version import __version__
from whyserve.cli import (
    audit,
    baseline,
    bundles,
    concepts,
    evaluate,
    images,
    listen,
    maps,
    naming,
    predict,
    repair,
    serve,
    train,
)
from whyserve.cli.console import complain
from whyserve.core.errors import WhyserveError
from whyserve.core.results import NOTICE

app = typer.Typer(
    help=f"Classify medical images and say why. {NOTICE}",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    serve.serve,
    listen.listen,
    predict.predict,
    images.explain,
    train.train,
    evaluate.evaluate,
    audit.audit,
    repair.repair,
    concepts.concepts,
    maps.choose_maps,
    baseline.baseline,
    naming.name_concepts,
    naming.name_latents,
):
    app.command()(command)
app.command("import")(bundles.import_classifier)


@app.callback(invoke_without_command=True)
def root(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        print(f"whyserve {__version__}")
        raise typer.Exit


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A label must not end the run where the locale cannot spell it.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except WhyserveError as error:
        complain(f"Error: {error}")
        sys.exit(1)
    except OSError as error:
        complain(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}.")
        sys.exit(1)
