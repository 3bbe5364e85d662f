import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from tests.support import encode
from whyserve.datasets.copies import find_copies, with_copies_joined
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.split import assign_parts

SIDE = 128


def scans(count, seed=0):
    """One organ and one burned-in banner in all of them, and a texture of its own in each."""
    textures = gaussian_filter(np.random.default_rng(seed).normal(size=(count, SIDE, SIDE)), 3, axes=(1, 2))
    organ = np.hypot(*(np.indices((SIDE, SIDE)) - SIDE / 2)) < 50
    images = (organ * (120 + 300 * textures)).clip(0, 255).astype(np.uint8)
    images[:, 2:10, 4:60:4] = 255
    return images


def data_of(images, **more):
    return Dataset(images[:, None], np.arange(len(images)) % 2, ("a", "b"), np.arange(len(images)).astype(str), **more)


COPIES = {
    "identical": lambda image: image,
    "saved as JPEG": lambda image: np.asarray(Image.open(io.BytesIO(encode(image, "JPEG", quality=40)))),
    "darker": lambda image: (255 * (image / 255) ** 1.2).astype(np.uint8),
    "resized": lambda image: np.asarray(Image.fromarray(image).resize((77, 77)).resize((SIDE, SIDE))),
    "mirrored": lambda image: image[:, ::-1],
    "with a calliper": lambda image: np.where(
        np.indices(image.shape).sum(0) * (np.arange(SIDE) // 8 == 7) == 120, 255, image
    ),
}


@pytest.mark.parametrize("kind", COPIES)
def test_copies_are_found_and_other_scans_of_the_organ_are_not(kind):
    images = scans(60)
    images[50:] = [COPIES[kind](image) for image in images[:10]]
    assert sorted(find_copies(images[:, None])[0].tolist()) == [[row, row + 50] for row in range(10)]


def test_blank_images_join_nobody():
    images = scans(40)
    images[::4] = 0
    data = data_of(images, groups=(np.arange(40) // 4).astype(str))
    assert with_copies_joined(data) == (data, [])


@pytest.mark.parametrize("seed", range(4))
def test_no_drawn_split_parts_two_copies(seed):
    images = scans(30, seed)
    joined, notes = with_copies_joined(data_of(np.concatenate([images, images[:, :, ::-1], images])))
    parts = assign_parts(joined, 0.2, 0.1, seed).reshape(3, -1)
    assert (parts == parts[0]).all()
    assert np.count_nonzero(parts == "test") == 18
    assert "Warning" not in "".join(notes)


def test_a_held_out_copy_moves_to_training_with_its_patient_and_a_wrong_label_is_named():
    images, parts = scans(40), np.repeat(["train", "validation", "test"], [20, 10, 10])
    images[[21, 38]] = images[[4, 28]]
    data = data_of(images, parts=parts, groups=(np.arange(40) // 2).astype(str))
    joined, notes = with_copies_joined(data)
    moved = {row: joined.parts[row] for row in np.flatnonzero(joined.parts != parts)}
    assert moved == {20: "train", 21: "train", 38: "validation", 39: "validation"}
    assert "different labels: 1, such as 4 and 21" in notes[1]
    assert "4 held-out images were moved" in notes[2]
    assert with_copies_joined(replace(data, images=scans(40)[:, None]))[1] == []


def test_volumes_are_compared_too():
    volumes = gaussian_filter(np.random.default_rng(0).normal(size=(20, 1, 8, 24, 24)), 1, axes=(2, 3, 4))
    volumes[19] = 1.1 * volumes[3] + 0.2
    assert find_copies(volumes.astype(np.float32))[0].tolist() == [[3, 19]]
