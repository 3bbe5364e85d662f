"""The three OCT files as the one data set of `retina`: `python -m studies.oct FOLDER --out oct-all.npz`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

FILES = ("oct", "oct_second", "oct_extra")


def joined(folder: Path, files: tuple[str, ...] = FILES) -> dict[str, Any]:
    """The source numbers its patients once, so one who is in two files stays one group."""
    parts = [dict(np.load(folder / f"{name}.npz")) for name in files]
    return {
        **{key: np.concatenate([part[key] for part in parts]) for key in ("images", "names", "groups")},
        "labels": np.concatenate([part["classes"][part["labels"]] for part in parts]),
        "source": np.repeat(files, [len(part["labels"]) for part in parts]),
    }


def main(
    folder: Annotated[Path, typer.Argument(help="The folder of oct.npz, oct_second.npz and oct_extra.npz.")],
    out: Annotated[Path, typer.Option(help="The .npz file to write.")],
    without: Annotated[str | None, typer.Option(help="A file to leave out, such as oct_second.")] = None,
) -> None:
    np.savez(out, **joined(folder, tuple(name for name in FILES if name != without)))


if __name__ == "__main__":
    typer.run(main)
