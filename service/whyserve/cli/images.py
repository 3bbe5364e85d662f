"""`whyserve explain`, and what `whyserve predict` shares with it."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from whyserve.cli.choice import ModelOption, UrlOption, open_model
from whyserve.cli.console import complain, progress_display
from whyserve.core.options import ExplainOptions, PredictOptions
from whyserve.core.results import PredictResult
from whyserve.core.types import NO_FINDING, printable

FORMATS = "DICOM, NIfTI, NRRD, MetaImage, PNG, JPEG, TIFF, BMP, WebP or NumPy"
_SHORT_OF_CERTAIN = 0.9999  # Four decimals would round a higher probability to 1.


def explain(
    images: Annotated[
        list[Path], typer.Argument(metavar="IMAGE...", help=f"{FORMATS}; or a series, as a folder or zip.")
    ],
    out: Annotated[Path, typer.Option(help="Each image gets a folder here, named after it.")],
    model: ModelOption = None,
    url: UrlOption = None,
    **flags: str | None,
) -> None:
    """Classify and explain images. Writes each one's report figure, overlays, traversals, arrays and JSON."""
    from whyserve.api.results import Failure
    from whyserve.cli.estimate import announce_work
    from whyserve.render import formats
    from whyserve.render.formats.spec import with_needs

    parsed = ExplainOptions.parse(options := given_flags(flags))
    chosen, folders, failures = open_model(model, url), _folder_names(images), 0
    options["include"] = ",".join(with_needs(parsed, formats.FORMATS, chosen.description.offers).include) or "none"
    out.mkdir(parents=True, exist_ok=True)
    if any(map(Path.exists, images)):
        announce_work(chosen, options, len(images))
    for path in images:
        with progress_display() as progress:
            (result,) = chosen.explain([path], progress=progress, **options)
        if isinstance(result, Failure):
            complain(f"Error: {path}: {result.error}")
            failures += 1
            continue
        (out / folders[path]).mkdir(exist_ok=True)
        result.save(out / folders[path])
        summarise(path, result, str(out / folders[path]))
    raise typer.Exit(int(failures > 0))


def _folder_names(images: list[Path]) -> dict[Path, str]:
    """Each file's stem, numbered where two would share a folder, also on a disk that ignores case."""
    names: dict[Path, str] = {}
    taken = {"", ".", ".."}
    for path in dict.fromkeys(images):
        name, number = path.stem, 1
        while name.lower() in taken:
            number += 1
            name = f"{path.stem}-{number}"
        names[path] = name
        taken.add(name.lower())
    return names


def given_flags(flags: dict[str, str | None]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def add_option_flags(command: Callable[..., None], options: type[PredictOptions | ExplainOptions]) -> None:
    """Give the command a flag for each option of its route, in place of its **flags."""
    own = list(inspect.signature(command).parameters.values())[:-1]
    flags = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[str | None, typer.Option(help=field.description, rich_help_panel="Request")],
        )
        for name, field in options.model_fields.items()
        if name != "model"
    ]
    described: Any = command
    described.__signature__ = inspect.Signature([*own, *flags])
    described.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *flags]}


add_option_flags(explain, ExplainOptions)


def summarise(path: Path, result: PredictResult, *more: str) -> None:
    prediction, verdict = result.prediction, result.verdict
    scores = [prediction.scores[label] for label in prediction.answered]
    chances = "|".join(f"{each:.6g}" if prediction.values else f"{min(each, _SHORT_OF_CERTAIN):.4f}" for each in scores)
    answer = (
        (verdict.headline, "")
        if verdict.status == "unreliable"
        else ("|".join(prediction.answered) or NO_FINDING, chances)
    )
    cells = (str(path), *answer, *more)
    print(*map(printable, cells), sep="\t", flush=True)
    if verdict.status != "sure" or prediction.intervals:
        complain(f"{path}: {verdict.headline}. {verdict.detail}")
    if result.frames and result.frame_count:
        complain(f"{path}: of {result.frame_count} frames, the key one is --frame {result.frame}.")
    for warning in result.warnings:
        complain(f"Warning: {path}: {warning.message}")
