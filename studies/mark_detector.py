"""Train the network that finds drawn marks for the audit: `python -m studies.mark_detector`.

It learns on pieces of real scans with random graphics drawn over them. The pieces are stretched, inverted and
saturated, so that it goes by what makes a mark a drawing, and not by the look of these three kinds of scan.
"""

from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from torch import Generator, Tensor, nn

from studies.graphics import Rng, random_cover, with_graphic
from whyserve.cli.console import progress_display
from whyserve.core.types import Floats, Indices, as_floats
from whyserve.workflows.training.fit import seeded
from whyserve.workflows.training.loop import Schedule, optimise

_BATCH, _PIECE, _WIDTH, _LEARNING_RATE = 24, 40, 32, 0.01
_COVERS, _TRIES = 6000, 6
_MINING_STEPS, _HARD_SHARE = 1500, 0.3  # Every so many steps, the anatomy that looks most like a mark is sought out.


class Detector(nn.Module):
    """Grey planes [N, 1, H, W] with even sides to each pixel's logit. It works at half the resolution, for speed."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.BatchNorm2d(4), nn.Conv2d(4, _WIDTH, 4, 2, 1)]
        for reach in (1, 2, 3, 1):
            layers += [nn.BatchNorm2d(_WIDTH), nn.ReLU(), nn.Conv2d(_WIDTH, _WIDTH, 3, 1, reach, reach, bias=False)]
        self.layers = nn.Sequential(*layers, nn.BatchNorm2d(_WIDTH), nn.ReLU(), nn.Conv2d(_WIDTH, 4, 1))

    def forward(self, planes: Tensor) -> Tensor:
        """Second differences go in beside the levels: a drawing has crisp edges around flat ink."""
        padded = nn.functional.pad(planes, (1, 1, 1, 1), "replicate")
        down = padded[..., :-2, 1:-1] + padded[..., 2:, 1:-1] - 2 * planes
        across = padded[..., 1:-1, :-2] + padded[..., 1:-1, 2:] - 2 * planes
        signed = [each / (each.abs() + 0.1) for each in (down, across)]
        inputs = torch.cat([planes, *signed, (down.abs().minimum(across.abs()) + 0.004).log()], 1)
        return nn.functional.pixel_shuffle(self.layers(inputs.contiguous(memory_format=torch.channels_last)), 2) - 3


def scans_in(folder: Path) -> list[list[Floats]]:
    """Of each source. Breast scans with a lesion are left out, since many have real callipers."""
    with (
        np.load(folder / "oct/oct_extra.npz") as eyes,
        np.load(folder / "brain/brain.npz") as brains,
        np.load(folder / "breast/busi.npz") as breasts,
    ):
        some = np.isin(brains["groups"], np.unique(brains["groups"])[::4])
        normal = breasts["classes"][breasts["labels"]] == "normal"
        sources = [eyes["images"], brains["images"][some], breasts["images"][normal]]
    return [list(as_floats(images)) for images in sources]


@torch.no_grad()
def hard_spots(detector: Detector, scans: list[Floats]) -> Indices:
    """[spots, 3]: the scan, row and column of the highest logit, in the quarter of the scans where it is highest."""
    maps = [detector.eval()(torch.tensor(scan)[None, None])[0, 0].numpy() for scan in scans]
    detector.train()
    worst = np.argsort([-each.max() for each in maps])[: len(scans) // 4]
    return np.array([(row, *np.unravel_index(maps[row].argmax(), maps[row].shape)) for row in worst])


def example(scan: Floats, spot: Indices | None, side: int, covers: list[Floats], rng: Rng) -> tuple[Floats, Floats]:
    """A piece with up to two graphics, and their cover. It lies at the spot, or anywhere, or where there is detail."""
    step = rng.choice([1, 1, 1, 2])
    last = np.subtract(scan.shape, step * side)
    corners = rng.integers(last + 1, size=(rng.choice([1, _TRIES]), 2))
    if spot is not None:
        corners = (spot - step * rng.integers(side // 4, 3 * side // 4, (1, 2))).clip(0, last)
    pieces = (scan[top : top + step * side : step, left : left + step * side : step] for top, left in corners)
    piece = max(pieces, key=lambda each: float(np.abs(np.diff(each[::2, ::2])).sum()))
    gain = rng.choice([rng.uniform(0.7, 1.3), rng.uniform(1, 2), rng.uniform(1, 4)], p=[0.5, 0.35, 0.15])
    piece = np.rot90(gain * piece + rng.choice([0, rng.uniform(-0.15 * gain, 0.3)]), int(rng.integers(4))).clip(0, 1)
    piece, marked = (1 - piece if rng.random() < 0.25 else piece), np.zeros(piece.shape, np.float32)
    for at in rng.integers(len(covers), size=rng.choice([0, 0, 1, 1, 2])):
        cover = covers[at][(start := (_PIECE - side) // 2) : start + side, start : start + side]
        piece, marked = with_graphic(piece, cover, rng), np.maximum(marked, cover)
    return piece + rng.choice([0, 0, 0.01, 0.03]) * rng.standard_normal(piece.shape), marked


def main(
    data: Annotated[Path, typer.Argument(help="The folder of public data sets.")],
    out: Annotated[Path, typer.Option(help="The ONNX file to write.")],
    steps: int = 16_000,
) -> None:
    rng, sources = np.random.default_rng(0), scans_in(data)
    scans, strata = list(chain(*sources)), np.repeat(np.arange(len(sources)), list(map(len, sources)))
    covers = [random_cover(_PIECE, rng) for _ in range(min(_COVERS, 8 * steps))]
    with seeded(0):
        detector = Detector()
    hard: list[Indices] = []

    def objective(rows: Indices, step: int, generator: Generator) -> Tensor:
        """Some batches are enlarged, as a small scan is for a model that takes a larger one."""
        side = int(rng.choice([_PIECE, _PIECE, int(rng.integers(_PIECE // 2, _PIECE))]))
        if step and not step % _MINING_STEPS:
            hard.extend(hard_spots(detector, scans))
        picks: list[tuple[int, Indices | None]] = [(row, None) for row in rows]
        for at in range(round(_HARD_SHARE * len(rows)) * bool(hard)):
            picks[at * 3] = ((spot := hard[rng.integers(len(hard))])[0], spot[1:])
        both = torch.tensor(np.array([example(scans[row], spot, side, covers, rng) for row, spot in picks])).float()
        pieces, cover = nn.functional.interpolate(both, _PIECE, mode="bicubic").clamp(0, 1).split(1, 1)
        return nn.functional.binary_cross_entropy_with_logits(detector(pieces), (cover > 0.25).float())

    with progress_display() as progress:
        schedule = Schedule(steps, _BATCH, _LEARNING_RATE, 0, None, 0)
        optimise(detector, objective, strata, schedule, partial(progress, "Training"))
    axes = {name: {0: "planes", 2: "height", 3: "width"} for name in ("planes", "logits")}
    names = {"input_names": ["planes"], "output_names": ["logits"], "dynamic_axes": axes}
    torch.onnx.export(detector, (torch.zeros(1, 1, _PIECE, _PIECE),), out, opset_version=17, dynamo=False, **names)  # type: ignore[arg-type]


if __name__ == "__main__":
    typer.run(main)
