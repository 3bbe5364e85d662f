"""Affine maps between pixel grids: EXIF's turns, and the ways between a model's grid and its file's.

A map here is a homogeneous matrix on array indices, from a grid that was made to the grid that it was made from.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whyserve.core.results import Geometry, Size
from whyserve.core.types import Floats, Mask, Values
from whyserve.images.image import DisplayHints, Image

LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])  # from the patient's axes in DICOM and ITK to those in NIfTI and MONAI

_SAME_GRID = 0.01  # in voxels, at the far corner
# By EXIF code: whether the upright image swaps the stored axes, and then reverses its rows, and its columns.
TURNS = {
    1: (False, False, False),
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}


# By the patient's axis that the slices lie across (right, anterior, superior): the axis and the direction in which an
# image's rows, its columns and the slices advance. These are DICOM's sagittal, coronal and axial images.
VIEWS = {0: ((2, -1), (1, -1), (0, 1)), 1: ((2, -1), (0, -1), (1, -1)), 2: ((1, -1), (0, -1), (2, 1))}


def scaling(factors: Sequence[float] | Floats, offsets: Sequence[float] | Floats) -> Floats:
    matrix = np.diag([*factors, 1.0])
    matrix[:-1, -1] = offsets
    return matrix


def reoriented(values: Values, order: Sequence[int], flips: Sequence[bool]) -> tuple[Values, Floats]:
    """[C, *space] with axis k taken from axis order[k], and reversed if flips[k]; and the map back."""
    turned = values.transpose(0, *(axis + 1 for axis in order))[:, *(slice(None, None, 1 - 2 * each) for each in flips)]
    matrix = np.zeros((len(order) + 1,) * 2)
    for axis, (source, flip) in enumerate(zip(order, flips, strict=True)):
        matrix[source, axis], matrix[source, -1] = 1 - 2 * flip, (turned.shape[axis + 1] - 1) * flip
    matrix[-1, -1] = 1
    return turned, matrix


def upright(values: Values, hints: DisplayHints) -> tuple[Values, Floats]:
    """Stored [C, H, W] as a viewer shows it, or [C, z, y, x] as its frames in a viewer's order; and the map back."""
    swaps, *flips = TURNS[hints.orientation]
    across = [hints.slice_axis] * (values.ndim == 4)
    in_plane = [axis for axis in range(values.ndim - 1) if axis not in across]
    order = [*across, *(in_plane[::-1] if swaps else in_plane)]
    return reoriented(values, order, [*[hints.is_reversed] * len(across), *flips])


def as_stored(values: Values, orientation: int) -> Values:
    """Undo `upright`, for [C, H, W]. Only the two quarter turns are not their own inverses."""
    return upright(values, DisplayHints(orientation={6: 8, 8: 6}.get(orientation, orientation)))[0]


def geometry_of(image: Image, model: Sequence[int], to_stored: Floats, crops: bool | None) -> Geometry:
    """Where a model's grid lies in an image's. `crops` says whether it has a `crop`, where that is known."""
    geometry = Geometry(
        original=Size.of(image.values.shape[1:]),
        model=Size.of(model),
        orientation=image.display.orientation,
        model_to_original=_reversed(to_stored)[:-1].tolist(),
    )
    if len(model) == 3 and image.affine is not None:
        geometry.spacing = np.linalg.norm(image.affine[:3, 2::-1] @ to_stored[:3, :3], axis=0).round(6).tolist()
    if len(model) == 2 and crops is not False:
        corners = _to_upright_shares(geometry) @ [
            [-0.5, model[0] - 0.5] * 2,
            [-0.5] * 2 + [model[1] - 0.5] * 2,
            [1] * 4,
        ]
        (top, left, _), (bottom, right, _) = corners.min(1).clip(0, 1).tolist(), corners.max(1).clip(0, 1).tolist()
        if crops or max(top, left, 1 - bottom, 1 - right) > 0.25 / max(model):
            geometry.crop = [round(share, 12) for share in (left, top, right, bottom)]
    return geometry


def _reversed(matrix: Floats) -> Floats:
    """Array indices run (z, y, x), and a `Geometry`'s coordinates (x, y, z). This goes either way."""
    order = [*range(len(matrix) - 2, -1, -1), -1]
    return matrix[order][:, order]


def _to_stored(geometry: Geometry) -> Floats:
    rows = geometry.model_to_original
    return _reversed(np.array([*rows, [0] * len(rows) + [1]]))


def _to_upright_shares(geometry: Geometry) -> Floats:
    """From the model's indices to shares of the upright image's height and width."""
    sides = np.array(geometry.original.shape)
    swaps, *flips = TURNS[geometry.orientation]
    shares = (scaling(1 / sides, 0.5 / sides) @ _to_stored(geometry))[[1, 0, 2] if swaps else [0, 1, 2]]
    return scaling([1 - 2 * each for each in flips], flips) @ shares


def on_original(values: Floats, geometry: Geometry) -> Floats:
    """A map of the model's input, on the grid that the file stores. It is 0 where the model saw nothing."""
    return _resampled(values, np.linalg.inv(_to_stored(geometry)), geometry.original.shape)


def on_seen_box(values: Floats, geometry: Geometry) -> Floats:
    """A [..., H, W] map, upright, and filling `geometry.crop`. A model that takes pictures gives its maps so."""
    left, top, right, bottom = geometry.crop or (0, 0, 1, 1)
    to_shares, sides = _to_upright_shares(geometry), np.array([bottom - top, right - left])
    shape = np.rint(sides / np.abs(to_shares[:2, :2]).max(1)).clip(1, 2 * max(values.shape[-2:])).astype(int)
    to_model = np.linalg.inv(to_shares) @ scaling(sides / shape, [top, left] + sides / shape / 2)
    if tuple(shape) == values.shape[-2:] and np.allclose(to_model, np.eye(3), atol=0.3 / max(shape)):
        return values
    planes = [_resampled(plane, to_model, shape.tolist()) for plane in values.reshape(-1, *values.shape[-2:])]
    return np.reshape(planes, (*values.shape[:-2], *shape))


def at_stored_points(values: Floats, geometry: Geometry, points: Floats, unseen: float = 0) -> Floats:
    """A map of the model's input, read at [axes, ...] indices of the grid that the file stores."""
    from scipy.ndimage import map_coordinates

    to_model = np.linalg.inv(_to_stored(geometry))
    places = np.moveaxis(np.moveaxis(points, 0, -1) @ to_model[:-1, :-1].T + to_model[:-1, -1], -1, 0)
    is_seen = np.all(
        [(each >= -0.5) & (each <= side - 0.5) for each, side in zip(places, values.shape, strict=True)], 0
    )
    return np.where(is_seen, map_coordinates(values, places, order=1, mode="nearest"), unseen)


def stored_point(index: Sequence[int], geometry: Geometry) -> list[int]:
    """The stored voxel that is nearest to one of the model's."""
    point = np.rint(_to_stored(geometry) @ [*index, 1])[:-1].astype(int)
    return point.clip(0, np.subtract(geometry.original.shape, 1)).tolist()


def on_grid_of(image: Image, other: Image, order: int = 1) -> tuple[Image, Mask]:
    """A 3-D image, resampled to another's voxels by their places in the patient; and where on those it has values."""
    from scipy.ndimage import affine_transform

    assert image.affine is not None
    assert other.affine is not None
    back, shape = _reversed(np.linalg.solve(image.affine, other.affine)), other.values.shape[1:]
    if shape == image.values.shape[1:] and np.allclose(back, np.eye(4), atol=_SAME_GRID / max(shape)):
        return replace(image, affine=other.affine), np.ones(shape, bool)

    def nearest(values: Values) -> Values:
        return affine_transform(values, back, output_shape=shape, order=0, mode="grid-constant")

    is_covered = nearest(np.ones(image.values.shape[1:], bool))
    values = np.stack([affine_transform(each, back, 0, shape, order=order, mode="nearest") for each in image.values])
    values[:, ~is_covered] = np.nanmin(image.values)
    alpha, padding = (None if each is None else nearest(each) for each in (image.alpha, image.padding))
    return replace(image, values=values, affine=other.affine, alpha=alpha, padding=padding), is_covered


def _resampled(values: Floats, to_values: Floats, shape: Sequence[int]) -> Floats:
    from scipy.ndimage import affine_transform  # Here, so that a server does not wait for it to start.

    resampled = affine_transform(values, to_values, output_shape=shape, order=1, mode="nearest")
    resampled *= affine_transform(np.ones(values.shape, np.uint8), to_values, 0, shape, order=0, mode="grid-constant")
    return resampled


def mask_on_model_grid(mask: Mask, geometry: Geometry) -> Mask:
    """A stored mask on the model's grid. A pixel is inside if half of it is or, where none is, if it is fullest."""
    from scipy.ndimage import affine_transform

    to_stored, shape = _to_stored(geometry), geometry.model.shape
    # Each of the model's pixels is probed at points that lie no more than one stored pixel apart.
    points = np.ceil(np.abs(to_stored[:-1, :-1]).max(0) - 1e-6).clip(1).astype(int)
    to_stored = to_stored @ scaling(1 / points, 0.5 / points - 0.5)
    probed = affine_transform(
        mask.view(np.uint8), to_stored, output_shape=points * shape, order=0, mode="grid-constant"
    )
    cells = probed.reshape(*itertools.chain(*zip(shape, points, strict=True)))
    cover = cells.mean(tuple(range(1, cells.ndim, 2)))
    return (cover > 0) & (cover >= min(0.5, cover.max()))
