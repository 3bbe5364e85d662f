"""Masks: outlines of the lesions, which training may use and evaluation compares maps with. Serving never sees one."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from whyserve.core.errors import MalformedInputError
from whyserve.images.input_spec import InputSpec
from whyserve.images.picture import Picture
from whyserve.images.prepare import flatten, prepare

Mask = NDArray[np.bool_]

_MASK_STEM = re.compile(r"(.+)[_-](?:mask|segmentation)(?:[_-]?\d+)?", re.IGNORECASE)
# Low values number the lesions of a label map. Where many of them stand beside white, they are compression noise.
_FEW_LEVELS, _NOISE = 4, 32


def masks_among(paths: Sequence[Path], anywhere: bool = False) -> dict[Path, tuple[Path, ...]]:
    """Each image's masks: NAME_mask.png or NAME_segmentation.png beside it, or `anywhere` if its name is unique."""
    by_stem, found = defaultdict(list), defaultdict(list)
    for path in paths:
        by_stem[path.stem].append(path)
    for path in paths:
        named = by_stem.get(match[1], []) if (match := _MASK_STEM.fullmatch(path.stem)) else []
        for owner in [each for each in named if each.parent == path.parent] or named * (anywhere and len(named) == 1):
            found[owner].append(path)
    return {owner: tuple(masks) for owner, masks in found.items()}


def mask_from_picture(mask: Picture, image: Picture) -> Mask:
    """On the grid that the files store. What is not black is inside."""
    if mask.orientation != image.orientation:
        raise MalformedInputError("Its mask has another EXIF orientation, so the two may not align. Save both upright.")
    levels = np.atleast_3d(np.asarray(flatten(mask.image, 0))).max(2)
    return levels > (0 if len(np.unique(levels)) <= _FEW_LEVELS or levels.max() < 2 * _NOISE else _NOISE)


def on_model_grid(masks: Sequence[Mask], image: Picture, spec: InputSpec) -> Mask:
    """The union, through the image's own geometry. A pixel is inside if half of it is, or if no other is."""
    width, height = image.image.size
    if wrong := [mask.shape for mask in masks if mask.shape != (height, width)]:
        raise MalformedInputError(f"Its mask is {wrong[0][1]} x {wrong[0][0]}, and the image {width} x {height}.")
    union = Picture(Image.fromarray(np.any(masks, 0)).convert("L"), image.orientation)
    (cover,) = prepare(union, spec.model_copy(update={"channels": 1, "resize": "box"})).pixels
    return cover >= np.clip(cover.max(), 1, 128)
