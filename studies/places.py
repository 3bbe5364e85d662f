"""Plant a small marker, and see how near to it the top concept peaks: `python -m studies.places`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from scipy.ndimage import distance_transform_edt

from studies.common import table, trained
from studies.stamps import STAMPS, Stamp
from whyserve.api.model import Model, load
from whyserve.core.types import Floats, as_floats
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.reading import DatasetLocation, read_dataset
from whyserve.datasets.split import split
from whyserve.render.figures.patches import peak_of
from whyserve.workflows.training.recipe_files import read_recipe

NEAR = 10  # pixels
# The method was set on other markers. These networks' feature maps are 8 x 8 and 4 x 4.
_MODELS = (
    ("ring", "retina", "epochs=20"),
    ("cross", "retina", "epochs=20"),
    ("chequer", "retina", "epochs=20"),
    ("cross", "retina-resnet18", "epochs=3"),
)


def distances(model: Model, marker: Stamp, clean: Dataset) -> Floats:
    """[scans, 2]: from the marker to the top concept's peak, on the pixels and on its cells.

    Only scans count that the marker turns into its class, since only there is it known to be the cause.
    """
    marked, corners = marker.plant(clean, np.arange(len(clean)), 1)
    found = []
    for row, (top, left) in corners.items():
        before, after = (as_floats(each.images[row]) for each in (clean, marked))
        was, now = (model.predict(each, preprocess="none").prediction.label for each in (before, after))
        if was == marker.label or now != marker.label:
            continue
        is_clear = np.ones(after.shape[1:], bool)
        is_clear[top:, left:][: len(marker.cover), : marker.cover.shape[1]] = marker.cover == 0
        results = (
            model.explain(after, preprocess="none", preset=each, methods="none", fusion="none")
            for each in ("standard", "quick")
        )
        tops = (max(each.concepts.items, key=lambda item: item.contribution) for each in results if each.concepts)
        found.append([distance_transform_edt(is_clear)[peak_of(each.values)] for each in tops])
    return np.reshape(found, (-1, 2))


def main(
    scans: Annotated[Path, typer.Argument(help="oct.npz")], out: Annotated[Path, typer.Option(help="For the bundles.")]
) -> None:
    found = {}
    for name, recipe_name, epochs in _MODELS:
        marker, recipe = STAMPS[name], read_recipe(recipe_name, [epochs, "choose_maps=false"])
        clean = read_dataset(DatasetLocation(scans), recipe.stack())
        bundle = trained(marker.plant(clean, marker.rows(clean, 0), 0)[0], recipe, out / f"{name}-{recipe_name}")
        unseen = split(clean, recipe.test_fraction, recipe.validation_fraction, recipe.split_seed).test
        found[f"{name}, `{recipe_name}`"] = distances(load(bundle.folder), marker, unseen)
    found["All"] = np.concatenate(list(found.values()))
    rows = [
        [name, str(len(each)), *(f"{share:.2f}" for share in (each <= NEAR).mean(0))] for name, each in found.items()
    ]
    print(table(["Marker and recipe", "Scans that it turns", "On the pixels", "On the cells"], rows))


if __name__ == "__main__":
    typer.run(main)
