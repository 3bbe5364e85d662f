"""Images, recipes and checks that the tests share."""

import io
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from whyserve.datasets.dataset import Dataset
from whyserve.model.bundle.reading import open_bundle
from whyserve.workflows.training.recipe import BuiltInRecipe

ROOT = Path(__file__).parents[1]
CASES = ROOT / "tests/cases"  # synthetic files, each of a kind that was once misread
EXAMPLES = sorted((ROOT / "examples").glob("digit-*.png"))

TINY = {
    "size": 33,
    "widths": [8, 8, 8],
    "batch_norm": True,
    "hidden": [32],
    "latents": 4,
    "decoder_hidden": [16],
    "decoder_widths": [8, 4, 4],
    "head": [16],
    "supervision": 300,
    "epochs": 12,
    "batch_size": 16,
    "learning_rate": 0.01,
    "head_steps": 100,
    "head_learning_rate": 0.01,
    "concepts": 0,
    "choose_maps": False,
    "join_copies": False,  # `bars` in the same place are near duplicates.
    "reference_count": 12,
    "samples": 24,
    "occlusion_window": 8,
    "occlusion_stride": 4,
}


# For networks with random weights, which take pixels as they are and may be near chance.
AS_IT_IS = {"mean": 0, "std": 1, "unchecked": True}
AS_IT_IS_FLAGS = ("--mean=0", "--std=1", "--unchecked")


def tiny_recipe(**changes):
    return BuiltInRecipe(**{**TINY, **changes})


def tiny_flags(**changes):
    """The tiny recipe as --set flags."""
    return [f"--set={key}={str(value).lower()}" for key, value in {**TINY, **changes}.items()]


def bars(count=90, size=33, channels=3, seed=0):
    """Noisy images of a bar that lies across, a bar that stands, or a square, as [N, C, H, W]."""
    rng = np.random.default_rng(seed)
    images = rng.integers(0, 60, (count, channels, size, size), dtype=np.uint8)
    labels = np.arange(count) % 3
    for image, label in zip(images, labels, strict=True):
        at = rng.integers(size // 4, size // 2)
        thin, long, wide = slice(at, at + size // 8), slice(2, size - 2), slice(at, at + size // 2)
        image[:, *[(thin, long), (long, thin), (wide, wide)][label]] = rng.integers(160, 256, (channels, 1, 1))
    return Dataset(images, labels, ("across", "down", "square"), np.arange(count).astype(str))


CODE = np.s_[..., -14:-2, 2:14]


def with_codes(data, seed=0):
    """The data set with a random code of black and white pixels burned into each image, and the [N, 12, 12] codes."""
    codes, images = np.random.default_rng(seed).integers(0, 2, (len(data), 12, 12), dtype=np.uint8), data.images.copy()
    images[CODE] = 255 * codes[:, None]
    return replace(data, images=images), codes


def spotted(count, seed=0, size=48):
    """Grey noise with a bright ragged spot, a dark one, or none, anywhere; with masks, and two images a patient."""
    rng = np.random.default_rng(seed)
    images, labels = rng.integers(70, 130, (count, 1, size, size), dtype=np.uint8), np.arange(count) // 2 % 3
    masks = np.zeros((count, size, size), bool)
    for (image,), mask, label in zip(images, masks, labels, strict=True):
        if label:
            centre = rng.integers(7, size - 7, 2)[:, None, None]
            mask[:] = np.hypot(*(np.indices(mask.shape) - centre)) < rng.uniform(3, 6, mask.shape)
            image[mask] = rng.integers(*[(170, 256), (0, 40)][label - 1], mask.sum())
    names, groups = np.arange(count).astype(str), (np.arange(count) // 2).astype(str)
    return Dataset(images, labels, ("none", "bright", "dark"), names, groups, masks=masks)


def spots_recipe(**changes):
    """A plain CNN that pools a 12 x 12 feature map."""
    plain = {"size": 48, "widths": [8, 12], "pooling": "average", "hidden": [], "latents": 0, "references": "images"}
    return tiny_recipe(**{**plain, "concepts": 6, "localisation": 0, **changes})


def write_npz(data, path, **more):
    arrays = {"images": data.images[:, 0], "labels": data.labels, "classes": data.classes, "groups": data.groups}
    np.savez(path, **{key: value for key, value in {**arrays, **more}.items() if value is not None})
    return path


def encode(image, kind="PNG", **options):
    """A PIL image, or an [H, W] or [H, W, C] array, as a file's bytes."""
    stream = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(stream, kind, **options)
    return stream.getvalue()


def channels_last(image):
    return image.transpose(1, 2, 0).squeeze()


def write_folders(data, root):
    for image, label, name in zip(data.images, data.labels, data.names, strict=True):
        path = root / data.classes[label] / f"{name}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(channels_last(image)))
    return root


def assert_same_map(actual, expected, tolerance=1e-4):
    """Equal to within a share of the expected map's peak."""
    peak = np.abs(expected).max()
    assert peak > 0
    assert np.shape(actual) == np.shape(expected)
    assert np.abs(actual - expected).max() <= tolerance * peak


def find(result, path, method, latent=None):
    (found,) = (each for each in result.attributions if (each.path, each.method, each.latent) == (path, method, latent))
    return found


FINDINGS = ("Effusion", "Mass", "Edema")


def planted(count, size=32, seed=0):
    """Grey noise with up to three findings: a bright base, a square at a random place, and a bright left edge."""
    rng = np.random.default_rng(seed)
    images = rng.integers(0, 60, (count, 1, size, size), dtype=np.uint8)
    labels = (rng.random((count, 3)) < [0.5, 0.35, 0.25]).astype(np.int8)
    for (image,), (effusion, mass, edema) in zip(images, labels.tolist(), strict=True):
        top, left = rng.integers(2, size // 2), rng.integers(size // 3, size - 10)
        image[-6:, 8:] += np.uint8(150 * effusion)
        image[top : top + 7, left : left + 7] += np.uint8(190 * mass)
        image[:-8, :5] += np.uint8(150 * edema)
    return Dataset(images, labels, FINDINGS, np.arange(count).astype(str))


def spotted_volume(labels, seed=5):
    """[frames, H, W] of these classes of `spotted`: 0 for none, 1 for a bright spot, 2 for a dark one."""
    data = spotted(6 * len(labels), seed)
    pools = [iter(data.images[data.labels == label, 0]) for label in range(3)]
    return np.stack([next(pools[label]) for label in labels])


def variant(folder, out, number, **changes):
    """A copy of a bundle with another version, whose labels end in this number: so any mixing of two shows."""
    shutil.copytree(folder, out, copy_function=shutil.copyfile)
    manifest = json.loads((out / "manifest.json").read_text())
    manifest["labels"] = [f"{label}-{number}" for label in manifest["labels"]]
    (out / "manifest.json").write_text(json.dumps(manifest | changes))
    os.utime(out / "manifest.json", (number, number))
    return open_bundle(out).version
