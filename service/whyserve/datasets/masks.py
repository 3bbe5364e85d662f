"""Masks: outlines of the lesions, which training may use and evaluation compares maps with. Serving never sees one."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from whyserve.core.errors import MalformedInputError
from whyserve.core.results import Geometry
from whyserve.core.types import Mask
from whyserve.datasets.folder_names import is_mask_folder
from whyserve.images.display import to_levels
from whyserve.images.geometry import mask_on_model_grid, on_grid_of
from whyserve.images.image import Image
from whyserve.images.preprocessing import spelt

_MASK_STEM = re.compile(r"(?:(.+)[_-])?(?:mask|seg|segmentation)(?:[_-]?\d+)?", re.IGNORECASE)
# Low values number the lesions of a label map. Where many of them stand beside white, they are compression noise.
_FEW_LEVELS, _NOISE = 4, 32


def masks_among(paths: Sequence[Path], root: Path, anywhere: bool = False) -> dict[Path, tuple[Path, ...]]:
    """Each image's masks, of the paths below `root`.

    A mask is NAME_mask.png or NAME_segmentation.png beside its image, or `anywhere` if its name is unique. Or it has
    its image's path, with a folder such as `masks` added, or in the place of another.
    """
    by_stem, by_place, found = defaultdict(list), defaultdict(list), defaultdict(list)
    for path in paths:
        by_stem[stem_of(path)].append(path)
        if not any(map(is_mask_folder, folders := path.relative_to(root).parts[:-1])):
            by_place[folders, stem_of(path)].append(path)
            for at in range(len(folders)):
                by_place[(*folders[:at], "", *folders[at + 1 :]), stem_of(path)].append(path)
    for path in paths:
        stem = match[1] if (match := _MASK_STEM.fullmatch(stem_of(path))) else None
        named, folders = by_stem.get(stem or "", []), path.relative_to(root).parts[:-1]
        owners = [each for each in named if each.parent == path.parent] or named * (anywhere and len(named) == 1)
        for at in (at for at, name in enumerate(folders) if is_mask_folder(name)):
            places = ((*folders[:at], *other, *folders[at + 1 :]) for other in ((), ("",)))
            matches = (by_place.get((place, name), []) for place in places for name in (stem_of(path), stem or ""))
            owners = owners or next((each for each in matches if len(each) == 1), [])
        for owner in owners:
            found[owner].append(path)
    return {owner: tuple(masks) for owner, masks in found.items()}


def is_mask_name(path: Path) -> bool:
    return bool(_MASK_STEM.fullmatch(stem_of(path)))


def mask_of(mask: Image, image: Image) -> Mask:
    """A mask file's outline, on its image's stored grid. What is not black is inside."""
    if mask.values.ndim == 4:
        mask = _placed(mask, image)
    elif mask.display.orientation != image.display.orientation:
        raise MalformedInputError("Its mask has another orientation, so the two may not align. Save both upright.")
    levels = to_levels(mask, (128, 256) if len(mask.values) == 1 else None).max(0)  # In any depth, a 1 must stay a 1.
    return levels > (0 if len(np.unique(levels)) <= _FEW_LEVELS or levels.max() < 2 * _NOISE else _NOISE)


def _placed(mask: Image, image: Image) -> Image:
    """A 3-D mask lies where its affine says. One that was saved with none of its own has its image's voxels."""
    if mask.affine is None or image.affine is None:
        return mask
    if mask.values.shape[1:] == image.values.shape[1:] and np.array_equal(np.abs(mask.affine), np.eye(4)):
        return mask
    placed = on_grid_of(mask, image, order=0)[0]
    if mask.values.any() and not placed.values.any():
        raise MalformedInputError("Its mask lies outside it in the patient. Save the mask with its image's affine.")
    return placed


def stem_of(path: Path) -> str:
    return path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem


def on_model_grid(masks: Sequence[Mask], geometry: Geometry) -> Mask:
    """The masks' union, moved and resized as their image was."""
    if wrong := [mask.shape for mask in masks if mask.shape != geometry.original.shape]:
        raise MalformedInputError(
            f"Its mask is {spelt(wrong[0][::-1])}, and the image {spelt(geometry.original.shape[::-1])}."
        )
    return mask_on_model_grid(np.logical_or.reduce(masks), geometry)
