from dataclasses import replace

import numpy as np
import pytest

from tests.support import spots_recipe, spotted
from whyserve.datasets.model_split import as_split_for
from whyserve.model.bundle.membership import trained_share
from whyserve.workflows.training.pipeline import train


@pytest.mark.parametrize("join_copies", [True, False])
def test_what_training_held_out_is_held_out_again_even_once_the_patients_are_known(tmp_path, join_copies):
    """Without the key, as in a bundle of an earlier release, copies were parted."""
    data = spotted(90).select(np.tile(np.arange(90), 2))
    recipe = spots_recipe(max_steps=1, concepts=0, join_copies=join_copies)
    manifest = train(replace(data, groups=None), recipe, tmp_path / "out", "out").manifest
    again = as_split_for(data, manifest)
    test = again.select(again.parts == "test")
    assert len(test) == manifest.metrics["test"]["images"]
    assert (trained_share(manifest.training_images, test.images) == 0) == join_copies
    np.testing.assert_array_equal(again.groups, data.groups)
