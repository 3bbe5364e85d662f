import shutil

import pytest

from tests.support import variant
from whyserve.core.errors import BundleError, UnknownModelError, VersionMissingError
from whyserve.core.settings import Settings
from whyserve.model.bundle.registry import Registry


def registry_of(*folders, load=lambda bundle: None):
    return Registry(Settings(models=list(map(str, folders))), load)


def served(registry):
    registry.refresh()
    return [each.bundle.version for each in registry.served.get("tiny", ())]


def test_the_newest_answers_unless_a_version_or_its_prefix_is_named(tiny_folder, tmp_path):
    new, old = variant(tiny_folder, tmp_path / "a", 2), variant(tiny_folder, tmp_path / "b", 1)
    registry = registry_of(tmp_path / "a", tmp_path / "b")
    asked = (None, "tiny", f"tiny@{new}", f"tiny@{old}", f"tiny@{old[:6]}")
    assert [registry.choose(each).bundle.version for each in asked] == [new, new, new, old, old]
    for wrong in ("tiny@", "tiny@xyz"):
        with pytest.raises(UnknownModelError, match=f"{new}, {old}"):
            registry.choose(wrong)


def test_a_folder_of_bundles_is_followed_and_only_what_changed_is_loaded(tiny_folder, tmp_path):
    first, loads = variant(tiny_folder, tmp_path / "tiny/1", 1), []
    registry = registry_of(tmp_path, load=lambda bundle: loads.append(bundle.version))
    variant(tiny_folder, tmp_path / ".being-built", 3)
    second = variant(tiny_folder, tmp_path / "other", 2)
    assert served(registry) == [second, first]
    shutil.rmtree(tmp_path / "other")
    assert served(registry) == [second, first]  # It may be between two renames.
    assert served(registry) == [first]
    assert registry.find(second)
    assert loads == [first, second]


def test_a_link_that_is_pointed_back_at_an_older_bundle_serves_that(tiny_folder, tmp_path):
    versions = [variant(tiny_folder, tmp_path / str(number), number) for number in range(5)]
    (link := tmp_path / "current").symlink_to("4")
    registry = registry_of(link)
    for number in (3, 2, 1, 0):
        link.unlink()
        link.symlink_to(str(number))
        assert served(registry) == [versions[number]]
    assert set(registry.loaded) == set(versions[:3])


@pytest.mark.parametrize("fault", ["cut short", "no manifest", "gone", "does not load"])
def test_a_broken_bundle_is_reported_and_the_old_one_stays(tiny_folder, tmp_path, fault):
    old, folder = variant(tiny_folder, tmp_path / "model", 1), tmp_path / "model"
    registry = registry_of(folder, load=lambda bundle: 1 / (bundle.manifest.labels[0] != "across-2"))
    shutil.rmtree(folder)
    if fault != "gone":
        variant(tiny_folder, folder, 2)
    if fault == "cut short":
        (folder / "head.onnx").write_bytes(b"")
    if fault == "no manifest":
        (folder / "manifest.json").unlink()
    assert served(registry) == served(registry) == [old]
    assert [each.model for each in registry.faults] == ["tiny"]
    shutil.rmtree(folder, ignore_errors=True)
    mended = variant(tiny_folder, folder, 3)
    assert (served(registry), registry.faults) == ([mended], [])


def test_at_the_start_a_broken_bundle_is_fatal_only_if_it_was_named(tiny_folder, tmp_path):
    good = variant(tiny_folder, tmp_path / "a", 1)
    variant(tiny_folder, tmp_path / "b", 2)
    (tmp_path / "b/head.onnx").unlink()
    assert served(registry_of(tmp_path)) == [good]
    with pytest.raises(BundleError, match=r"head.onnx is missing"):
        registry_of(tmp_path / "a", tmp_path / "b")


def test_a_version_that_has_to_wait_is_tried_again(tiny_folder, tmp_path):
    allowed = [variant(tiny_folder, tmp_path / "a", 1)]

    def load(bundle):
        if bundle.version not in allowed:
            raise VersionMissingError

    registry, new = registry_of(tmp_path, load=load), variant(tiny_folder, tmp_path / "b", 2)
    assert served(registry) == allowed
    allowed.insert(0, new)
    assert served(registry) == allowed
