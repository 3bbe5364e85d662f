"""Time `whyserve repair` on 2,000 scans, for three kinds of model: `python -m studies.repairs`.

Each model learns a planted shortcut, and has a clean twin. Further patients, whom neither has seen, give the truth.
"""

import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from sklearn.linear_model import LogisticRegression
from torch import nn

import whyserve
from studies.common import table, trained
from studies.planted import truth, won_back
from studies.planting import Planted, arrow, drawn, other_site, text
from whyserve.core.types import silent
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.reading import DatasetLocation, read_dataset
from whyserve.datasets.stack import ImageStack
from whyserve.images.preprocessing import Preprocessing
from whyserve.model.bundle.manifest import MANIFEST
from whyserve.model.bundle.reading import Bundle, open_bundle
from whyserve.model.classifier import in_batches
from whyserve.model.nets.built_in import Normalise
from whyserve.model.nets.pretrained import IMAGENET_MEAN, IMAGENET_STD, read_weights
from whyserve.model.nets.resnet import resnet
from whyserve.workflows.training.recipe_files import read_recipe

_SCANS = 2000
_PICTURES = Preprocessing.for_pictures(224, 3)
_RECIPES = {
    "pretrained": read_recipe("default", ["localisation=0"]),
    "3-d": read_recipe("default-3d", ["size=[8,48,48]", "channels=1", "max_steps=900", "flip=horizontal"]),
}
_PLANTED = {
    "imported": Planted("site", "texture", "brain", "meningioma", 1, partial(other_site, 4, 100)),
    "pretrained": Planted("text", "marker", "brain", "meningioma", 1, drawn(partial(text, "DejaVu Sans Mono"))),
    "3-d": Planted("arrow", "marker", "blocks", "tumour", 0.8, drawn(arrow)),
}


def scans_for(kind: str, folder: Path) -> tuple[Dataset, Dataset]:
    """2,000 scans as they are stored, and those of the other patients. There are few blocks, so each is mirrored."""
    with np.load(folder / ("lgg/blocks.npz" if kind == "3-d" else "brain/brain.npz")) as stored:
        data = Dataset(stored["images"][:, None], stored["labels"], tuple(stored["classes"].tolist()), stored["names"])
        data = replace(data, masks=stored["masks"]) if kind == "3-d" else data
        patients = np.unique(groups := stored["groups"], return_inverse=True)[1]
    data, flips = replace(data, groups=groups), [(), (-1,), (-2,), (-1, -2)] if kind == "3-d" else [()]
    rows = np.argsort(np.random.default_rng(0).permutation(patients.max() + 1)[patients])[: _SCANS // len(flips)]
    images, masks = (
        None if values is None else np.concatenate([np.flip(values[rows], axes) for axes in flips])
        for values in (data.images, data.masks)
    )
    assert images is not None
    unseen = replace(data.select(~np.isin(groups, groups[rows])), masks=None)
    return replace(data.select(np.tile(rows, len(flips))), images=images, masks=masks), unseen


def saved(data: Dataset, path: Path) -> Path:
    more: dict[str, Any] = {"groups": data.groups} | ({} if data.masks is None else {"masks": data.masks})
    np.savez(path, images=data.images[:, 0], labels=data.labels, classes=data.classes, **more)
    return path


def as_read(path: Path, steps: Preprocessing) -> Dataset:
    return read_dataset(DatasetLocation(path), ImageStack(steps))


def imported(path: Path, out: Path) -> None:
    """ImageNet's ResNet-18 with a last layer that scikit-learn fits, as a PyTorch module from elsewhere would come."""
    (backbone, width), data, normalise = resnet("resnet18"), as_read(path, _PICTURES), Normalise(3)
    backbone.load_state_dict(read_weights("timm/resnet18.a1_in1k"), strict=False)
    normalise.set(IMAGENET_MEAN, IMAGENET_STD)
    network = (
        nn.Sequential(normalise, backbone, last := nn.Linear(width, len(data.classes))).eval().requires_grad_(False)
    )
    features = in_batches(lambda batch: network[:2](torch.from_numpy(batch)).numpy(), data.images, silent)
    fit = LogisticRegression(C=0.1, class_weight="balanced", max_iter=1000).fit(features, data.labels)
    last.load_state_dict({"weight": torch.tensor(fit.coef_), "bias": torch.tensor(fit.intercept_)})
    options = {"mean": 0, "std": 1, "choose_maps": False, "data": path, "out": out}
    whyserve.from_torch(network, size=224, channels=3, labels=data.classes, **options)  # type: ignore[arg-type]


def model_of(kind: str, path: Path, out: Path) -> Bundle:
    if kind != "imported":
        return trained(read_dataset(DatasetLocation(path), _RECIPES[kind].stack()), _RECIPES[kind], out)
    if not (out / MANIFEST).exists():
        imported(path, out)
    return open_bundle(out)


def row_for(kind: str, folder: Path, out: Path, prepare: bool) -> list[str]:
    planted, (clean, unseen) = _PLANTED[kind], scans_for(kind, folder)
    path = saved(planted.plant(clean, planted.rows(clean, 0), 0), out / f"{kind}.npz")
    model, twin = (
        model_of(kind, path, out / kind),
        model_of(kind, saved(clean, out / f"{kind}-clean.npz"), out / f"{kind}-twin"),
    )
    if prepare:
        return []
    command, start = ["repair", path, "--model", out / kind, "--out", out / f"{kind}-repaired"], time.monotonic()
    subprocess.run([sys.executable, "-m", "whyserve", *map(str, command), "--overwrite"], check=True)
    seconds, repaired = time.monotonic() - start, open_bundle(out / f"{kind}-repaired")
    given = planted.plant(unseen, np.arange(len(unseen)), 1)
    views = [as_read(saved(each, out / f"{kind}-unseen.npz"), model.manifest.input) for each in (unseen, given)]
    (_, best), (effect, cost), (left, back) = (truth(each, planted, *views) for each in (twin, model, repaired))
    return [
        f"{kind}, with {planted.name}",
        f"{seconds:.0f}",
        repaired.manifest.metrics["repair"]["trained"],
        f"{effect:.2f}, {left:.2f}",
        f"{best:.3f}, {cost:.3f}, {back:.3f}",
        won_back(best, cost, back),
    ]


def main(
    data: Annotated[Path, typer.Argument(help="The folder of public data sets.")],
    out: Annotated[Path, typer.Option(help="For the data sets, the bundles and results.md.")],
    only: Annotated[list[str] | None, typer.Option(help=f"Of {', '.join(_PLANTED)}. Default: all.")] = None,
    prepare: Annotated[
        bool, typer.Option(help="Only train the models, so that a later run times an idle machine.")
    ] = False,
) -> None:
    out.mkdir(parents=True, exist_ok=True)
    rows = [row_for(kind, data, out, prepare) for kind in only or _PLANTED]
    header = ["Model", "Seconds", "Trained", "True effect: model, repaired", "Balanced accuracy: twin, model, repaired"]
    (out / "results.md").write_text(results := table([*header, "Won back"], rows), encoding="utf-8")
    print(results)


if __name__ == "__main__":
    typer.run(main)
