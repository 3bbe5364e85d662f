import numpy as np
import pytest

from studies.oct import joined
from tests.extended.browser import WIDE, launch
from tests.processes import PATIENCE
from whyserve.datasets.reading import DatasetLocation, read_dataset
from whyserve.datasets.split import split
from whyserve.datasets.stack import ImageStack
from whyserve.images.preprocessing import Preprocessing
from whyserve.workflows.training.recipe_files import read_recipe


@pytest.fixture(scope="module")
def browser():
    yield from launch()


@pytest.fixture
def page(browser, request):
    """A wide window, or with `both_ways` also a narrow one. `browser.use` works a narrow one by keyboard."""
    width, height = getattr(request, "param", WIDE)
    opened = browser.new_page(viewport={"width": width, "height": height})
    opened.set_default_timeout(PATIENCE * 250)
    yield opened
    opened.close()


@pytest.fixture(scope="session")
def held_out(public_data, tmp_path_factory):
    """The test patients of each shipped model of scans."""
    np.savez(scans := tmp_path_factory.mktemp("oct") / "all.npz", **joined(public_data / "oct"))
    found = {}
    for name, path in (("retina", scans), ("brain", public_data / "brain/brain.npz")):
        recipe, data = (
            read_recipe(name),
            read_dataset(DatasetLocation(path), ImageStack(Preprocessing.for_pictures(128, 1))),
        )
        parts = split(data, recipe.test_fraction, recipe.validation_fraction, recipe.split_seed)
        assert not set(parts.test.groups) & {*parts.train.groups, *parts.validation.groups}
        found[name] = parts.test
    return found
