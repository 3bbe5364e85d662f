import json
import shutil

import pytest

import whyserve
from whyserve.core.errors import BundleError, ConfigurationError, UnknownModelError
from whyserve.core.settings import Settings
from whyserve.images.preprocessing import Preprocessing
from whyserve.model.bundle.catalogue import RECIPE_FILE, shipped
from whyserve.model.bundle.manifest import FILES, MANIFEST
from whyserve.model.bundle.reading import open_bundle
from whyserve.model.bundle.registry import open_all
from whyserve.workflows.training.recipe import BuiltInRecipe
from whyserve.workflows.training.recipe_files import read_recipe


@pytest.fixture
def copy(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "copy")


def edit(folder, **changes):
    (folder / MANIFEST).write_text(json.dumps({**json.loads((folder / MANIFEST).read_text()), **changes}))


@pytest.mark.parametrize("filename", FILES)
def test_a_changed_or_missing_file_is_named(tmp_path, filename):
    copy = shutil.copytree(open_bundle("retina").folder, tmp_path / "copy")
    data = bytearray((copy / filename).read_bytes())
    data[len(data) // 2] ^= 1
    (copy / filename).write_bytes(data)
    with pytest.raises(BundleError, match=f"{filename} does not match its checksum"):
        open_bundle(copy)
    (copy / filename).unlink()
    with pytest.raises(BundleError, match=f"{filename} is missing"):
        open_bundle(copy)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 4, "future": 1}, "format version 4, newer"),
        ({"task": "multi_label"}, "a threshold for each label"),
        ({"format_version": None}, "no format_version"),
        ({"labels": ["a", "a", "b"]}, "label stands twice"),
        ({"labels": ["a", "b"]}, "one label for each output"),
        ({"input": Preprocessing.for_pictures(64, 3).model_dump(mode="json")}, "input size"),
        ({"files": {"../elsewhere": "0"}}, "wrong files"),
        ({"latents": []}, "latents do not match"),
    ],
)
def test_a_wrong_manifest_is_refused_with_the_cause(copy, changes, cause):
    edit(copy, **changes)
    with pytest.raises(BundleError, match=f"manifest.json.*{cause}"):
        whyserve.load(copy)


def test_a_truncated_manifest_is_refused(copy):
    (copy / MANIFEST).write_text('{"format_version": 1, "na')
    with pytest.raises(BundleError, match="not valid JSON"):
        open_bundle(copy)


def test_the_version_follows_the_contents_not_the_place_or_layout(copy, tiny):
    edit(copy)
    assert open_bundle(copy).version == tiny.version
    edit(copy, description="changed")
    assert open_bundle(copy).version != tiny.version


def test_a_users_own_folder_wins_over_a_shipped_name(copy, monkeypatch):
    monkeypatch.chdir(copy.parent)
    copy.rename("digits")
    assert whyserve.load("digits").name == "tiny"
    assert "digits" in [each.manifest.name for each in open_all(Settings())]


def test_an_unknown_name_lists_the_shipped_models():
    with pytest.raises(UnknownModelError, match="digits"):
        whyserve.load("digitz")


def test_the_default_model_must_be_served():
    with pytest.raises(ConfigurationError, match="WHYSERVE_DEFAULT_MODEL"):
        open_all(Settings(models=["digits"], default_model="other"))


@pytest.mark.parametrize("name", shipped(MANIFEST))
def test_a_shipped_bundle_holds_no_pixels_and_came_from_its_recipe(name):
    bundle = open_bundle(name)
    assert set(bundle.arrays()) == {"codes", "novelty_mean", "novelty_whitening"}
    stored, written = BuiltInRecipe(**bundle.manifest.origin["recipe"]), read_recipe(bundle.folder / RECIPE_FILE)
    assert stored.preprocessing().size == written.preprocessing().size
    assert stored.model_dump(exclude={"size"}) == written.model_dump(exclude={"size"})


def test_an_input_that_lists_no_steps_is_the_picture(copy):
    expected = open_bundle(copy).manifest.input
    edit(copy, input={"size": expected.size[0], "channels": expected.channels})
    assert open_bundle(copy).manifest.input == expected
