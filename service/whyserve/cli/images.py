"""`whyserve predict` and `whyserve explain`."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from whyserve.cli.choice import ModelOption, UrlOption, open_model
from whyserve.cli.console import complain, printable, progress_display
from whyserve.core.errors import (
    MalformedInputError,
    NotAnImageError,
    TooLargeError,
    UnfitOptionError,
    UnsuitableImageError,
)
from whyserve.core.options import ExplainOptions, PredictOptions
from whyserve.core.results import PredictResult
from whyserve.core.types import NO_FINDING

_SHORT_OF_CERTAIN = 0.9999  # Four decimals would round a higher probability to 1.

Images = Annotated[
    list[Path],
    typer.Argument(
        metavar="IMAGE...",
        help="DICOM, NIfTI, NRRD, MetaImage, PNG, JPEG, TIFF, BMP, WebP or NumPy; or a series, as a folder or zip.",
    ),
]


def predict(
    images: Images,
    model: ModelOption = None,
    url: UrlOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each whole result as one line of JSON.")] = False,
    **flags: str | None,
) -> None:
    """Classify images. Prints each file, its label or findings, and their probabilities; or its values."""
    options = _given(flags)
    PredictOptions.parse(options)
    chosen = open_model(model, url)

    def work(path: Path, data: bytes | Path) -> None:
        result = chosen.predict(data, **options)
        if as_json:
            print(json.dumps({"file": str(path), **result.model_dump(mode="json")}), flush=True)
        else:
            _summarise(path, result)

    _for_each(images, work)


def explain(
    images: Images,
    out: Annotated[Path, typer.Option(help="Each image gets a folder here, named after it.")],
    model: ModelOption = None,
    url: UrlOption = None,
    **flags: str | None,
) -> None:
    """Classify and explain images. Writes each one's report figure, overlays, traversals, arrays and JSON."""
    from whyserve.api.results import Explanation
    from whyserve.cli.estimate import announce_work
    from whyserve.core.settings import read_settings
    from whyserve.explain.planning import read_options
    from whyserve.images.volumes.reading import read_scan
    from whyserve.images.volumes.volume import Frame
    from whyserve.render.formats import FORMATS
    from whyserve.render.formats.saving import save
    from whyserve.render.formats.spec import Explained, with_needs
    from whyserve.render.original import Original

    options = _given(flags)
    parsed = ExplainOptions.parse(options)
    chosen, folders = open_model(model, url), _folder_names(images)
    described = chosen.description
    how_to_read = read_options(parsed, steps := described.input.preprocessing(), read_settings())
    options["include"] = ",".join(with_needs(parsed, FORMATS, described.offers).include) or "none"
    out.mkdir(parents=True, exist_ok=True)
    announced = False

    def work(path: Path, data: bytes | Path) -> None:
        nonlocal announced
        if not announced:
            announce_work(chosen, options, len(images))
            announced = True
        with progress_display() as progress:
            result = chosen.explain(data, progress=progress, **options)
        (out / folders[path]).mkdir(exist_ok=True)
        if isinstance(result, Explanation):
            result.save(out / folders[path])
        else:  # A server has decoded the file, and sends none of its pixels back.
            scan = read_scan(data, how_to_read)
            frame = scan if isinstance(scan, Frame) else scan.frame(result.frame or 0)
            save(Explained(result, Original.of(frame, steps, how_to_read), steps), out / folders[path])
        _summarise(path, result, str(out / folders[path]))

    _for_each(images, work)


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


def _given(flags: dict[str, str | None]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def _add_option_flags(command: Callable[..., None], options: type[PredictOptions | ExplainOptions]) -> None:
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


_add_option_flags(predict, PredictOptions)
_add_option_flags(explain, ExplainOptions)


def _for_each(images: list[Path], work: Callable[[Path, bytes | Path], None]) -> None:
    """Go on past a bad file, and fail at the end."""
    failed = False
    for path in images:
        try:
            work(path, _read(path))
        except (MalformedInputError, NotAnImageError, UnsuitableImageError, TooLargeError, UnfitOptionError) as error:
            complain(f"Error: {path}: {error}")
            failed = True
    if failed:
        raise typer.Exit(1)


def _read(path: Path) -> bytes | Path:
    from whyserve.images.volumes.reading import files_at

    try:
        return files_at(path)
    except OSError as error:
        raise MalformedInputError(f"{error.strerror}.") from None


def _summarise(path: Path, result: PredictResult, *more: str) -> None:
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
