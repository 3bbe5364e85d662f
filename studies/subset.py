"""A smaller or plainer data set, drawn from one or more .npz files: `python -m studies.subset --help`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer


def main(
    files: Annotated[list[Path], typer.Argument(help="Each has images of one size, labels, classes and groups.")],
    out: Annotated[Path, typer.Option(help="The .npz file to write.")],
    scans: Annotated[int | None, typer.Option(min=1, help="So many are drawn at random. Default: all.")] = None,
    masks: Annotated[bool, typer.Option(help="Keep the masks.")] = True,
) -> None:
    parts = [dict(np.load(file)) for file in files]
    for part in parts:
        part["labels"], part["groups"] = part["classes"][part["labels"]], part["groups"].astype(str)
        part.setdefault("masks", np.zeros(part["images"].shape[:3], np.uint8))
    keys = ("images", "labels", "groups", *["masks"] * masks)
    rows = np.sort(np.random.default_rng(0).permutation(sum(len(part["labels"]) for part in parts))[:scans])
    arrays: dict[str, Any] = {key: np.concatenate([part[key] for part in parts])[rows] for key in keys}
    np.savez(out, **arrays)


if __name__ == "__main__":
    typer.run(main)
