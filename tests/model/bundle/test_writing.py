import errno
from pathlib import Path

import pytest

from whyserve.core.errors import BundleError
from whyserve.model.bundle.manifest import WEIGHTS
from whyserve.model.bundle.reading import open_bundle
from whyserve.model.bundle.writing import bundle_name, write_bundle


@pytest.fixture
def contents(tiny_folder):
    bundle = open_bundle(tiny_folder)
    return bundle.manifest, {name: bundle.read(name) for name in bundle.manifest.files}


def test_a_bundle_is_replaced_only_on_request_and_the_recipe_is_kept(contents, tmp_path):
    manifest, files = contents
    out = tmp_path / "out"
    out.mkdir()
    (out / "recipe.toml").write_text("size = 33")
    write_bundle(out, manifest, files)
    renamed = manifest.model_copy(update={"name": "second"})
    with pytest.raises(BundleError, match="--overwrite"):
        write_bundle(out, renamed, files)
    assert write_bundle(out, renamed, files, overwrite=True).manifest.name == "second"
    assert (out / "recipe.toml").read_text() == "size = 33"
    assert list(tmp_path.iterdir()) == [out]


def test_a_folder_with_other_files_is_never_replaced(contents, tmp_path):
    (tmp_path / "notes.txt").write_text("keep")
    with pytest.raises(BundleError, match=r"notes\.txt"):
        write_bundle(tmp_path, *contents, overwrite=True)
    assert (tmp_path / "notes.txt").read_text() == "keep"


def test_a_full_disk_leaves_the_old_bundle_whole(contents, tmp_path, monkeypatch):
    manifest, files = contents
    old, write = write_bundle(tmp_path / "out", manifest, files), Path.write_bytes

    def fill_up(path, data):
        if path.name == WEIGHTS:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, data)

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(BundleError, match="No space left"):
        write_bundle(old.folder, manifest.model_copy(update={"name": "new"}), files, overwrite=True)
    assert open_bundle(old.folder).version == old.version
    assert list(tmp_path.iterdir()) == [old.folder]


def test_a_name_must_be_safe_in_a_url(tmp_path):
    assert bundle_name(tmp_path / "site-2.b", None) == "site-2.b"
    with pytest.raises(BundleError, match="--name"):
        bundle_name(tmp_path / "my model", None)
