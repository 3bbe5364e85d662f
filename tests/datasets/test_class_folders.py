"""Folders as people lay them out."""

import json

import numpy as np
import pytest

from tests.processes import invoke
from tests.support import CASES, encode, spotted, tiny_flags
from whyserve.core.errors import DataError
from whyserve.datasets.reading import DatasetLocation, read_dataset
from whyserve.datasets.stack import ImageStack, SpooledStack
from whyserve.images.preprocessing import Preprocessing

DATA = spotted(36)


def read(path, pattern=None, stack=ImageStack):
    return read_dataset(DatasetLocation(path), stack(Preprocessing.for_pictures(48, 3), may_be_grey=True), pattern)


def write(root, image, mask=None, parts=("train", "test")):
    """The patterns are paths. Returns the rows by their images' names."""
    rows = {}
    for row, label in enumerate(DATA.labels):
        fields = {"label": DATA.classes[label], "n": row, "patient": DATA.groups[row], "part": parts[row >= 24]}
        for pattern, values in ((image, DATA.images[row, 0]), (mask, DATA.masks[row] * np.uint8(255))):
            if pattern:
                (path := root / pattern.format(**fields)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(encode(values))
        rows[image.format(**fields)] = row
    return rows


def rows_of(data, rows):
    order = [rows[name] for name in data.names]
    assert sorted(order) == list(range(len(DATA)))
    assert [data.classes[label] for label in data.labels] == [DATA.classes[label] for label in DATA.labels[order]]
    np.testing.assert_array_equal(data.images, DATA.images[order])
    return order


@pytest.mark.parametrize("stack", [ImageStack, SpooledStack])
@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{label}/images/{n}.png", "{label}/masks/{n}.png"),
        ("{label}/img/{n}.png", "{label}/Ground Truth/{n}_mask.png"),
        ("{label}/{n}.png", "{label}/lesion_masks/{n}.png"),
        ("images/{label}/{n}.png", "labels/{label}/{n}.png"),
        ("{label}/{n}.png", "masks/{label}/{n}.png"),
        ("{label}/{n}.png", "GT/{n}.png"),
        ("{part}/images/{label}/{n}.png", "{part}/segmentations/{label}/{n}.png"),
        ("{label}/p{patient}/scans/{n}.png", "{label}/p{patient}/seg/{n}.png"),
    ],
)
def test_a_folder_of_masks_holds_masks_and_no_images(tmp_path, image, mask, stack):
    rows = write(tmp_path, image, mask)
    data = read(tmp_path, stack=stack)
    np.testing.assert_array_equal(data.masks, DATA.masks[rows_of(data, rows)])


@pytest.mark.parametrize("has_column", [False, True])
def test_a_table_tells_an_image_from_its_mask_of_the_same_name(tmp_path, has_column):
    rows = write(tmp_path, "images/{n}.png", "masks/{n}.png")
    lines = [f"{row}.png,{DATA.classes[label]}" + f",{row}.png" * has_column for row, label in enumerate(DATA.labels)]
    (tmp_path / "labels.csv").write_text("\n".join(["image,label" + ",mask" * has_column, *lines]))
    data = read(tmp_path)
    np.testing.assert_array_equal(data.masks, DATA.masks[rows_of(data, rows)])


def test_a_mask_of_no_image_is_listed_and_never_trained_on(tmp_path):
    write(tmp_path, "{label}/images/{n}.png", "{label}/masks/outline{n}.png")
    with pytest.raises(
        DataError, match=r"(?s)36 of the images.*bright/masks/outline14.png: it is in a folder of masks"
    ):
        read(tmp_path)


def test_a_class_may_have_a_name_that_masks_or_parts_have(tmp_path):
    write(tmp_path, "{label}/{n}.png")
    for old, new in (("bright", "GT"), ("dark", "stress_test")):
        (tmp_path / old).rename(tmp_path / new)
    assert read(tmp_path).classes == ("GT", "none", "stress_test")


@pytest.mark.parametrize(
    "image",
    [
        "{label}/{patient}/{n}.png",
        "{label}/images/id {patient}/{n}.png",
        "{label}/{label}oma/{patient}/40X/{n}.png",
        "{part}/{label}/{patient}/visit{n}/scan.png",
    ],
)
def test_subfolders_are_patients(tmp_path, image):
    rows = write(tmp_path, image)
    data = read(tmp_path)
    patients = DATA.groups[rows_of(data, rows)]
    np.testing.assert_array_equal(data.groups[:, None] == data.groups, patients[:, None] == patients)


def test_a_pattern_overrules_the_subfolders_and_a_few_batches_are_no_patients(tmp_path):
    write(tmp_path / "a", "{label}/{patient}/{n}.png")
    assert len(set(read(tmp_path / "a", r"(\d)\.").groups)) == 10
    write(tmp_path / "b", "{label}/{part}/{n}.png", parts=("2023", "2024"))
    assert (data := read(tmp_path / "b")).groups is None
    assert "too few to be patients" in data.notes[0]


@pytest.mark.parametrize("image", ["{part}/{label}/{n}.png", "{label}/{part}/{n}.png"])
@pytest.mark.parametrize(
    "parts",
    [
        ("training_set", "test_set"),
        ("TrainData", "Testing Images"),
        ("seg_train", "seg_test"),
        ("train2017", "holdout"),
    ],
)
def test_a_split_is_known_by_any_usual_name_above_or_below_the_classes(tmp_path, image, parts):
    rows = write(tmp_path, image, parts=parts)
    data = read(tmp_path)
    assert data.parts.tolist() == ["test" if row >= 24 else "train" for row in rows_of(data, rows)]


@pytest.mark.parametrize("image", ["{part}/{n}.png", "{part}_set/images/{n}.png"])
def test_a_split_with_no_classes_is_refused(tmp_path, image):
    write(tmp_path, image)
    with pytest.raises(DataError, match="holds a split, with no class folders"):
        read(tmp_path)


@pytest.mark.parametrize("case", sorted(CASES.glob("data-*")), ids=lambda path: path.name)
def test_a_layout_that_was_once_misread(case, tmp_path):
    right = json.loads((case / "case.json").read_text())
    if right["counts"] is None:
        with pytest.raises(DataError, match=right["or_says"]):
            read(case / "input")
        return
    data = read(case / "input")
    assert dict(zip(data.classes, np.bincount(data.labels).tolist(), strict=True)) == right["counts"]
    assert (None if data.groups is None else len(set(data.groups))) == right.get("groups")
    if "must_say" in right:
        said = invoke(
            "train", case / "input", "--out", tmp_path / "out", *tiny_flags(max_steps=1, join_copies=True)
        ).stderr
        assert "copies on two sides" in said
