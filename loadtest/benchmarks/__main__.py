"""python -m loadtest.benchmarks DATA"""

import os
import warnings
from pathlib import Path
from typing import Annotated, Literal

import torch
import typer

from loadtest.benchmarks import (
    alone,
    attribution,
    concepts,
    first_map,
    fusion,
    imported,
    serving,
    standard,
    volumes,
    volumetric,
)
from loadtest.benchmarks.setup import Setup
from whyserve.core.errors import WhyserveError
from whyserve.model.nets.device import torch_device

_AGAINST_PEERS = {
    "standard": standard.rows,
    "first": first_map.rows,
    "attribution": attribution.rows,
    "rbm": fusion.rbm_rows,
    "pipeline": fusion.pipeline_rows,
    "serving": serving.rows,
    "volume": volumes.rows,
    "imported": imported.rows,
    "3d": volumetric.rows,
}
_ALONE = {
    "answering": alone.answering,
    "memory": alone.memory,
    "growth": alone.growth,
    "concepts": concepts.fitting,
    "3d-memory": volumetric.memory,
}
_PARTS = ",".join([*_AGAINST_PEERS, *_ALONE])


def _print(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def _header(*cells: str) -> None:
    print()
    _print(*cells)
    _print(*["---"] * len(cells))


def main(
    data: Annotated[Path, typer.Argument(help="The public data: its oct and dicom_volumes folders are used.")],
    device: Literal["cpu", "cuda"] = "cpu",
    only: Annotated[str, typer.Option(help="The parts to run.")] = _PARTS,
    rounds: Annotated[int, typer.Option(min=1, max=20, help="Runs of each side; the median counts.")] = 3,
    out: Annotated[Path, typer.Option(help="For the benchmarks' own models and logs.")] = Path("runs/benchmarks"),
) -> None:
    """Print the timings behind docs/evidence.md. Run it on an otherwise idle machine."""
    parts = only.split(",")
    if not set(parts) <= {*_AGAINST_PEERS, *_ALONE}:
        raise typer.BadParameter(f"--only takes any of {_PARTS}.")
    os.environ["WHYSERVE_DEVICE"] = torch_device(device).type
    warnings.filterwarnings("ignore", r"Setting (forward, )?backward hooks")
    out.mkdir(parents=True, exist_ok=True)
    setup = Setup(data, out, device, rounds)
    print(f"On {device}, with {torch.get_num_threads()} threads. Medians of {rounds}.")
    if chosen := [_AGAINST_PEERS[part] for part in parts if part in _AGAINST_PEERS]:
        _header("Work", "Peer", "whyserve", "Ratio", "Notes")
        for row in (row for rows in chosen for row in rows(setup)):
            _print(*row.cells())
    if measured := [_ALONE[part] for part in parts if part in _ALONE]:
        _header("Figure", "Measured")
        for figure in (figure for figures in measured for figure in figures(setup)):
            _print(*figure)


if __name__ == "__main__":
    try:
        typer.run(main)
    except WhyserveError as error:
        raise SystemExit(f"Error: {error}") from None
