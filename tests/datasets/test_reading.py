import numpy as np
import pytest

from tests.support import bars, encode, write_folders
from whyserve.core.errors import DataError
from whyserve.datasets.reading import DatasetLocation, read_dataset
from whyserve.datasets.stack import ImageStack
from whyserve.images.preprocessing import Preprocessing

DATA = bars(12)
IMAGES = DATA.images.transpose(0, 2, 3, 1)


def read(path, pattern=None, size=33, **options):
    return read_dataset(
        DatasetLocation(path, **options), ImageStack(Preprocessing.for_pictures(size, 3), may_be_grey=True), pattern
    )


def read_arrays(tmp_path, **arrays):
    np.savez(tmp_path / "data.npz", **arrays)
    return read(tmp_path / "data.npz")


def test_class_folders_give_each_image_its_folders_label(tmp_path):
    write_folders(DATA, tmp_path)
    for clutter in (".DS_Store", "down/Thumbs.db", "down/._1.png", "README.txt"):
        (tmp_path / clutter).write_text("x")
    data = read(tmp_path)
    rows = [int(name.split("/")[1].removesuffix(".png")) for name in data.names]
    assert sorted(rows) == list(range(12))
    assert data.classes == DATA.classes
    np.testing.assert_array_equal(data.images, DATA.images[rows])
    np.testing.assert_array_equal(data.labels, DATA.labels[rows])


def test_training_sees_the_pixels_that_serving_does(tmp_path, tiny):
    data = read(write_folders(bars(3, size=50), tmp_path))
    served = tiny.predict(tmp_path / data.names[0], include="input").input
    np.testing.assert_array_equal(np.rint(served * 255), data.images[0])


def test_folders_may_bring_their_own_split(tmp_path):
    for part in ("train", "Val", "test"):
        write_folders(DATA, tmp_path / part)
    data = read(tmp_path)
    assert data.classes == DATA.classes
    assert set(data.parts[np.char.startswith(data.names, "Val/")]) == {"validation"}


def test_unreadable_images_are_all_listed_and_skipped_only_on_request(tmp_path):
    write_folders(DATA, tmp_path)
    (tmp_path / "across/cut.png").write_bytes(encode(IMAGES[0])[:100])
    (tmp_path / "down/notes.txt").write_text("hello")
    with pytest.raises(DataError, match=r"(?s)across/cut.png.*truncated.*down/notes.txt.*--skip-unreadable"):
        read(tmp_path)
    data = read(tmp_path, skip_unreadable=True)
    assert len(data.unreadable) == 2
    assert [data.classes[label] for label in data.labels] == [name.split("/")[0] for name in data.names]


def test_an_image_outside_the_classes_and_a_folder_beside_a_split_are_not_passed_over(tmp_path):
    write_folders(DATA, tmp_path / "Training")
    (tmp_path / "Training/stray.png").write_bytes(encode(IMAGES[0]))
    with pytest.raises(DataError, match=r"Training/stray\.png: it is in no class folder"):
        read(tmp_path)
    write_folders(DATA, tmp_path / "extra")
    with pytest.raises(DataError, match="extra is not train, val or test"):
        read(tmp_path)


def test_a_pattern_finds_groups_in_file_names(tmp_path):
    write_folders(DATA, tmp_path)
    assert set(read(tmp_path, r"^(\d)").groups) == set("0123456789")
    with pytest.raises(DataError, match=r"no group in across/0\.png"):
        read(tmp_path, r"patient(\d+)")


def test_an_npz_with_classes_groups_and_metadata(tmp_path):
    groups, sites = np.arange(12) // 2, np.array([b"north", b"south"] * 6)
    data = read_arrays(tmp_path, images=IMAGES, labels=DATA.labels, classes=["z", "y", "x"], groups=groups, site=sites)
    np.testing.assert_array_equal(data.images, DATA.images)
    np.testing.assert_array_equal(data.labels, DATA.labels)
    assert (data.classes, data.parts) == (("z", "y", "x"), None)
    assert data.groups.tolist() == groups.astype(str).tolist()
    assert data.metadata["site"].tolist() == ["north", "south"] * 6


def test_an_npz_with_its_own_split_and_numbers_for_labels(tmp_path):
    labels = np.array([10, 2, 5])[DATA.labels]
    data = read_arrays(
        tmp_path, train_images=IMAGES[:9], train_labels=labels[:9, None], test_images=IMAGES[9:], test_labels=labels[9:]
    )
    assert data.classes == ("2", "5", "10")
    assert [int(data.classes[label]) for label in data.labels] == labels.tolist()
    assert data.parts.tolist() == ["train"] * 9 + ["test"] * 3


def test_grey_images_stored_as_rgb_make_a_grey_data_set(tmp_path):
    data = read_arrays(tmp_path, images=IMAGES[..., [0, 0, 0]], labels=DATA.labels)
    np.testing.assert_array_equal(data.images, DATA.images[:, :1])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": IMAGES}, "needs images and labels"),
        ({"images": IMAGES}, "needs labels"),
        ({"images": IMAGES, "labels": DATA.labels[:5]}, "each of its 12 images"),
        ({"images": IMAGES, "labels": DATA.labels - 1, "classes": list("abc")}, "none of its 3 classes"),
        ({"images": IMAGES, "labels": DATA.labels / 2}, "whole numbers"),
        ({"images": IMAGES, "labels": DATA.labels.astype(object)}, "pickled"),
        ({"images": IMAGES * 1.0, "labels": DATA.labels}, r"images\[0\].*ambiguous"),
        ({"images": IMAGES.reshape(12, -1), "labels": DATA.labels}, r"\[N, H, W\]"),
    ],
)
def test_a_wrong_npz_is_refused_with_the_cause(tmp_path, arrays, cause):
    with pytest.raises(DataError, match=cause):
        read_arrays(tmp_path, **arrays)


def test_a_missing_empty_or_corrupt_source_is_refused(tmp_path):
    with pytest.raises(DataError, match="no data set"):
        read(tmp_path / "absent")
    with pytest.raises(DataError, match="no class folders"):
        read(tmp_path)
    (tmp_path / "bad.npz").write_bytes(b"PK\x03\x04 cut short")
    with pytest.raises(DataError, match="not a readable"):
        read(tmp_path / "bad.npz")
