"""The default recipe with its real backbone, on real scans."""

import numpy as np

from whyserve.datasets.copies import find_copies
from whyserve.datasets.reading import DatasetLocation, read_dataset
from whyserve.workflows.training.pipeline import train
from whyserve.workflows.training.recipe_files import read_recipe


def test_two_hundred_oct_scans_give_a_strong_calibrated_model_even_at_their_own_size(public_data, tmp_path):
    recipe = read_recipe("default", ["size=128", "views=2", "concepts=0", "latents=0", "epochs=20"])
    data = read_dataset(DatasetLocation(public_data / "oct/oct.npz"), recipe.stack())
    manifest = train(data.select(data.balanced_rows(200, 0)), recipe, tmp_path / "oct", "oct").manifest
    assert manifest.metrics["test"]["balanced_accuracy"] > 0.75
    assert manifest.calibration.images >= 150


def test_the_breast_sets_known_duplicates_are_found_and_other_patients_brains_are_none(public_data):
    def pairs(path):
        saved = np.load(public_data / path)
        first, second = saved["groups"][find_copies(saved["images"][:, None])[0].T]
        return np.count_nonzero(first == second), np.count_nonzero(first != second)

    assert pairs("breast/busi.npz")[0] >= 110  # of 119
    assert pairs("brain/brain.npz")[1] <= 5  # of three million
