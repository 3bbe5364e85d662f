import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

import whyserve
from tests.processes import WHYSERVE, Server
from tests.support import bars, channels_last, spots_recipe, spotted, tiny_recipe
from tests.tissue import PLAIN_TO_SEE, tissue, with_shortcut
from whyserve.workflows.training.pipeline import train

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if "extended" in item.path.parts[-2:]:
            item.add_marker(pytest.mark.extended)
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no CUDA device"))
        if item.get_closest_marker("no_gpu") and torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a machine with no GPU"))


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """A bundle for 33 px RGB images, trained here."""
    folder = tmp_path_factory.mktemp("bundles") / "tiny, trained"
    return train(bars(), tiny_recipe(concepts=4), folder, "tiny").folder


@pytest.fixture(scope="session")
def tiny(tiny_folder):
    return whyserve.load(tiny_folder)


@pytest.fixture(scope="session")
def spots_folder(tmp_path_factory):
    """A calibrated bundle with concepts, for `spotted` images."""
    return train(spotted(360), spots_recipe(), tmp_path_factory.mktemp("bundles") / "spots", "spots").folder


@pytest.fixture(scope="session")
def spots(spots_folder):
    return whyserve.load(spots_folder)


@pytest.fixture(scope="session")
def texted(tmp_path_factory):
    """A bundle with latents and concepts that has learnt to read text as the class "dark" of `tissue`."""
    recipe = spots_recipe(
        channels=1, latents=4, references="decoded", hidden=[16], epochs=6, concepts=4, refined_stages=1
    )
    return train(
        with_shortcut(tissue(360, size=PLAIN_TO_SEE)), recipe, tmp_path_factory.mktemp("bundles") / "texted", "texted"
    ).folder


@pytest.fixture(scope="session")
def bar():
    """An unseen image of the class "down"."""
    return channels_last(bars(seed=1).images[1])


@pytest.fixture(scope="session")
def digits():
    return whyserve.load("digits")


@pytest.fixture(scope="session")
def server(tiny_folder, tmp_path_factory):
    command = [*WHYSERVE, "serve", "--model", "digits", "--model", tiny_folder]
    settings = {"WHYSERVE_MAX_BODY_BYTES": 2**20, "WHYSERVE_ALLOWED_ORIGINS": "https://pacs.example"}
    with Server(command, tmp_path_factory.mktemp("server"), **settings) as running:
        yield running


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("WHYSERVE_TEST_DATA")
    if not folder:
        pytest.skip("WHYSERVE_TEST_DATA is not set")
    assert Path(folder).is_dir(), f"WHYSERVE_TEST_DATA is not a folder: {folder}"
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def spots_server(spots_folder, tmp_path_factory):
    with Server([*WHYSERVE, "serve", "--model", spots_folder], tmp_path_factory.mktemp("server")) as running:
        yield running
