"""Holds the explainer's maps on CUDA to those on the CPU, and times them beside Captum: python -m loadtest.gpu

It needs no data and no install of the package. docs/serving.md says how to run it on a borrowed machine.
"""

import os
import tempfile
import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
import typer

from loadtest.benchmarks import attribution
from loadtest.benchmarks.setup import Setup
from loadtest.servers import ROOT
from whyserve.core.errors import WhyserveError
from whyserve.core.options import ExplainOptions
from whyserve.core.results import ExplainResult
from whyserve.core.settings import Device
from whyserve.core.types import Floats
from whyserve.explain.engine import explain
from whyserve.explain.planning import offers, resolve
from whyserve.images.volumes.reading import read_at_once
from whyserve.model.bundle.reading import Bundle, open_bundle
from whyserve.model.loading import load_network
from whyserve.model.nets.device import torch_device

_SCAN = ROOT / "examples/oct-phantom.jpg"
# Of a map's root mean square. Rounding moves a few ReLUs across zero, and the CPU may use bfloat16.
TOLERANCE = 0.02


class _WithoutData(Setup):
    @cached_property
    def originals(self) -> list[Path]:
        return [_SCAN]


def differences(bundle: Bundle, device: Device, **changes: object) -> dict[str, float]:
    """For each of the model's methods, its concepts and its fusion: the most that a map differs from the CPU's."""
    steps, options = bundle.manifest.input, {"methods": offers(bundle.manifest).methods, "fusion": "rbm", **changes}
    frame, plan = (
        read_at_once(_SCAN.read_bytes(), steps.read_options),
        resolve(ExplainOptions.parse(options), bundle.manifest),
    )
    assert frame
    devices: list[Device] = ["cpu", device]
    expected, found = (explain(load_network(bundle, each), steps(frame, steps.read_options), plan) for each in devices)
    worst: dict[str, float] = {}
    for (name, ours), (_, theirs) in zip(_maps(found), _maps(expected), strict=True):
        error = np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) or 1)
        worst[name] = max(worst.get(name, 0), float(np.nan_to_num(error, nan=np.inf)))
    return worst


def _maps(result: ExplainResult) -> Iterator[tuple[str, Floats]]:
    yield "logits", np.array(result.prediction.logits)
    yield from ((each.method, each.values) for each in result.attributions)
    yield from (("concepts", each.values) for each in (result.concepts.items if result.concepts else ()))


def main(
    device: Annotated[Literal["cuda", "cpu"], typer.Option(help="cpu only rehearses the command.")] = "cuda",
    rounds: Annotated[int, typer.Option(min=1, max=20, help="Runs of each side; the median counts.")] = 3,
) -> None:
    """The exit status is 1 if a map differs."""
    torch_device(device)
    warnings.filterwarnings("ignore", r"Setting (forward, )?backward hooks")
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name() if device == 'cuda' else 'the CPU'}.")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["WHYSERVE_DEVICE"], torch_cpu = "cpu", _WithoutData(ROOT, Path(folder), "cpu", rounds)
        torch.manual_seed(0)
        models = {"retina": "retina", "an imported ResNet-18": str(torch_cpu.imported("ResNet-18")[1])}
        failed = False
        for title, source in models.items():
            for name, error in differences(open_bundle(source), device).items():
                failed |= (is_wrong := error > TOLERANCE)
                print(f"{title}, {name}: differs by {error:.1e} of the CPU's{' WRONG' * is_wrong}", flush=True)
        # With `auto`, a CPU-only ONNX Runtime makes the predictions, while the explainer takes the GPU.
        os.environ["WHYSERVE_DEVICE"] = "auto" if device == "cuda" else "cpu"
        print("| Work | Captum | whyserve | Ratio | Notes |\n" + "| --- " * 5 + "|")
        for row in attribution.rows_of(_WithoutData(ROOT, Path(folder), device, rounds), "`retina`", "retina"):
            print(f"| {' | '.join(row.cells())} |", flush=True)
    raise typer.Exit(failed)


if __name__ == "__main__":
    try:
        typer.run(main)
    except WhyserveError as error:
        raise SystemExit(f"Error: {error}") from None
