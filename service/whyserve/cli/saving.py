"""The files that `whyserve explain` writes."""

from pathlib import Path
from typing import Any

import numpy as np

from whyserve.figures.sheet import sheet
from whyserve.schema.results import ExplainResult


def folder_names(images: list[Path]) -> dict[Path, str]:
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


def save_explanation(result: ExplainResult, folder: Path, keep_input: bool) -> None:
    folder.mkdir(exist_ok=True)
    image = result.input
    if not keep_input:
        options = result.provenance.options
        options["include"] = [extra for extra in options["include"] if extra != "input"]
        result = result.model_copy(update={"input": None})
    (folder / "result.json").write_text(result.model_dump_json(), encoding="utf-8")
    np.savez_compressed(folder / "arrays.npz", **_arrays(result))
    if image is not None:
        (folder / "maps.png").write_bytes(sheet(result, image))


def _arrays(result: ExplainResult) -> dict[str, Any]:
    arrays = {} if result.input is None else {"input": result.input}
    for found in result.attributions:
        arrays[f"{found.path}/{found.method}" + ("" if found.latent is None else f"/{found.latent}")] = found.values
    return arrays | {f"traversals/{each.latent}": each.images for each in result.traversals or ()}
