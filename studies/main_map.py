"""The default answer's main map, beside the eight-source `rbm` and the masks: `python -m studies.main_map`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer

import whyserve
from studies.common import table
from whyserve.core.results import ExplainResult, main_map
from whyserve.core.types import MOST_SCORE_STEPS, Floats, as_floats
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.reading import DatasetLocation, read_dataset
from whyserve.datasets.split import Split, split
from whyserve.datasets.stack import ImageStack
from whyserve.model.bundle.reading import open_bundle
from whyserve.workflows.evaluation.overlap import hits
from whyserve.workflows.evaluation.table import paired


def imported(model: whyserve.Model, parts: Split, out: Path) -> whyserve.Model:
    """The network as a user would bring it: a module, exported to ONNX, with the validation patients as its data."""
    if not out.exists():
        data, steps = parts.validation, model.preprocessing
        out.parent.mkdir(parents=True, exist_ok=True)
        scans = out.with_name(f"{out.name}-validation.npz")
        np.savez(scans, images=data.images[:, 0], labels=data.labels, classes=data.classes, groups=_groups(data))
        module = torch.nn.Sequential(model.encoder, model.head)
        whyserve.from_torch(
            module, size=steps.size, channels=1, labels=model.labels, mean=0, std=1, data=scans, out=out
        )
    return whyserve.load(out)


def _groups(data: Dataset) -> np.ndarray:
    return data.names if data.groups is None else data.groups


def _explained(model: whyserve.Model, image: Floats, **options: Any) -> ExplainResult:
    """Without the other maps and paths, which do not change the main map."""
    first = model.description.standard.fuse[:1]
    asked: dict[str, Any] = {
        "preprocess": "none",
        "paths": "image_to_prediction",
        "methods": first,
        "fusion": "rbm",
    } | options
    return model.explain(as_floats(image), **asked)


def _cell(values: Floats, data: Dataset, sign: str = "") -> str:
    return f"{{:{sign}.3f}} ({{:{sign}.3f}} to {{:{sign}.3f}})".format(values.mean(), *paired(values, _groups(data)))


def faithfulness(model: whyserve.Model, data: Dataset) -> str:
    means = []
    for image in data.images:
        standard = _explained(model, image, concepts=0, score_steps=MOST_SCORE_STEPS)
        full = _explained(model, image, concepts=0, preset="full", methods="none")
        means.append(
            [each.mean for each in (main_map(standard).scores, main_map(full).scores, full.random_scores) if each]
        )
    main, eight, random = np.transpose(means)
    row = [str(len(data)), *(f"{each.mean():.3f}" for each in (main, eight, random)), _cell(main - eight, data, "+")]
    return table(["Scans", "Main map", "Eight sources", "Random", "Main minus eight"], [row])


def rough_checks(model: whyserve.Model, data: Dataset) -> str:
    """Whether a large model's few steps say what the whole curves do, of whether the map beats a random one."""

    def beats(image: Floats, steps: int) -> bool:
        result = _explained(model, image, concepts=0, score_steps=steps)
        scores, random = main_map(result).scores, result.random_scores
        return bool(scores and random and scores.beats(random))

    whole, *rough = np.array([[beats(image, steps) for image in data.images] for steps in (MOST_SCORE_STEPS, 3, 2)])
    row = [str(whole.sum()), *(f"{(each & ~whole).sum()}, {(whole & ~each).sum()}" for each in rough)]
    return table(["Beat a random map in 32 steps", "Wrongly trusted and doubted in 3", "In 2"], [row])


def localisation(model: whyserve.Model, data: Dataset) -> str:
    assert data.masks is not None
    found = []
    for image, mask in zip(data.images, data.masks, strict=True):
        results = (
            _explained(model, image, include="none"),
            _explained(model, image, preset="quick", methods="none", fusion="none"),
        )
        tops = [max(each.concepts.items, key=lambda item: item.contribution) for each in results if each.concepts]
        found.append([hits(values, mask) for values in (main_map(results[0]).values, *(each.values for each in tops))])
    classes = [data.labels == at for at in range(len(data.classes))]
    rows = [
        [name, _cell(column, data), *(f"{column[each].mean():.3f}" for each in classes)]
        for name, column in zip(
            ("main map", "top concept", "top concept, on its cells"), np.transpose(found), strict=False
        )
    ]
    return table([f"Hits on {len(data)} scans", "All", *data.classes], rows)


def main(
    scans: Annotated[Path, typer.Argument(help="The .npz file that the model was trained on.")],
    model: Annotated[str, typer.Option(help="A trained model. Its recipe gives the test patients.")],
    images: Annotated[int, typer.Option(help="So many are scored, balanced by class. Hits count all.")] = 120,
    imported_to: Annotated[Path | None, typer.Option(help="Import the network to this folder, and judge that.")] = None,
) -> None:
    chosen, recipe = whyserve.load(model), open_bundle(model).manifest.origin["recipe"]
    data = read_dataset(DatasetLocation(scans), ImageStack(chosen.preprocessing))
    parts = split(data, recipe["test_fraction"], recipe["validation_fraction"], recipe["split_seed"])
    chosen = imported(chosen, parts, imported_to) if imported_to else chosen
    print(chosen.description.maps.in_words(), end="\n\n", flush=True)
    if images:
        scored = parts.test.select(parts.test.balanced_rows(images, 0))
        print(faithfulness(chosen, scored), rough_checks(chosen, scored), sep="\n", flush=True)
    if parts.test.masks is not None:
        print(localisation(chosen, parts.test))


if __name__ == "__main__":
    typer.run(main)
