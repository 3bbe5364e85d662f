"""A volume as one picture: three planes through a point. The figures then treat that as they treat any scan."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from whyserve.core.results import Geometry
from whyserve.core.types import Floats, Mask, Pixels
from whyserve.images.display import as_pillow
from whyserve.images.geometry import VIEWS, at_stored_points
from whyserve.images.image import DisplayHints
from whyserve.render.figures.fonts import font_of

_MAIN, _SIDE_WIDTH, _LOWEST, _GAP = 512, 384, 256, 8  # pixels
_NAMES = ("sagittal", "coronal", "axial")
_LETTERS = ("LR", "PA", "IS")  # the low and the high end of each of the patient's axes
_UNSEEN = 0.45  # of its brightness is left to what the model did not see
_TICK, _LINE = 9, 20
_THIN = 100  # A plane that is lower than this has its name above it.
_MAP_STEP = 2  # A map is sampled at every second pixel, and smoothly enlarged where it is drawn.


class Voxels(NamedTuple):
    """A volume as a viewer shows it."""

    levels: Pixels  # [1 or 3, z, y, x], on the stored grid
    affine: Floats | None
    hints: DisplayHints
    places: Floats | None = None  # of the source's slices along z, if they were uneven and have been resampled


class View(NamedTuple):
    """Axes are those of the stored [z, y, x]."""

    across: int
    axes: tuple[int, int]  # along which the picture's rows advance, and its columns
    flips: tuple[bool, bool]
    name: str
    letters: str = "  "  # for the patient's side at the top, and at the left


class _Panel(NamedTuple):
    view: View
    corner: tuple[int, int]  # top and left
    size: tuple[int, int]  # height and width


class Planes:
    """The plane of the frames stands at the left, and the two others beside it, each in its true proportions."""

    def __init__(self, voxels: Voxels, geometry: Geometry, point: Sequence[int]) -> None:
        """`point` is a stored voxel."""
        self._voxels, self._geometry, self.point = voxels, geometry, point
        self._shape = voxels.levels.shape[1:]
        extent = extent_of(self._shape, voxels.affine)
        first, *others = views_of(voxels.affine, voxels.hints.slice_axis)

        def fitted(view: View, *box: int) -> tuple[int, int]:
            sides = extent[list(view.axes)]
            height, width = np.rint(sides * (box / sides).min()).clip(1).astype(int).tolist()
            return height, width

        size = fitted(first, _MAIN, _MAIN)
        half = (max(size[0], _LOWEST) - _GAP) // 2
        self._panels = [_Panel(first, (0, 0), size)]
        for row, view in enumerate(others):
            own = fitted(view, half, _SIDE_WIDTH)
            self._panels.append(_Panel(view, (row * (half + _GAP) + (half - own[0]) // 2, size[1] + _GAP), own))
        ends = np.max([np.add(each.corner, each.size) for each in self._panels], 0).clip(_LOWEST)
        self._size = (-(-ends // _MAP_STEP) * _MAP_STEP).tolist()

    def of_map(self, values: Floats, absent: float = 0) -> Floats:
        """[H, W] of a map of the model's input. It is `absent` between the planes, and where the model saw nothing."""
        points, is_inside = self._coarse_points
        return np.where(is_inside, at_stored_points(values, self._geometry, points, absent), absent).astype(np.float32)

    def scan(self) -> Image.Image:
        """With each plane's name, the patient's sides, and ticks that point at where the planes meet."""
        from scipy.ndimage import map_coordinates

        points, is_inside = self._points(1)
        is_seen = at_stored_points(np.ones(self._geometry.model.shape), self._geometry, points) > 0
        levels = np.stack([map_coordinates(each, points, order=1, mode="nearest") for each in self._voxels.levels])
        image = as_pillow((levels * np.where(is_seen, 1, _UNSEEN) * is_inside).astype(np.uint8)).convert("RGB")
        pen = ImageDraw.Draw(image)

        def write(text: str, x: float, y: float, anchor: str) -> None:
            pen.text((x, y), text, "white", font_of(14, False), anchor, stroke_width=2, stroke_fill="black")

        for view, (top, left), (height, width) in self._panels:
            shares = [(self.point[axis] + 0.5) / self._shape[axis] for axis in view.axes]
            down, across = (1 - share if flip else share for share, flip in zip(shares, view.flips, strict=True))
            y, x = top + down * height, left + across * width
            for start in (top, top + height - _TICK):
                pen.line([(x, start), (x, start + _TICK)], "white", 2)
            for start in (left, left + width - _TICK):
                pen.line([(start, y), (start + _TICK, y)], "white", 2)
            write(self._title(view), left + 3, top + 2 - _LINE * (height < _THIN and top >= _LINE), "la")
            write(view.letters[0], left + width / 2 + 12, top + 2, "la")
            write(view.letters[1], left + 3, top + height / 2 + 6, "la")
        if np.mean(~is_seen[is_inside]) > 0.02:
            write("darkened: not seen", self._panels[0].size[1] - 3, self._panels[0].size[0] - 2, "rd")
        return image

    @property
    def source_slice(self) -> int:
        """The index of the source's own slice that is nearest to the point."""
        return _source_slice(self.point[self._voxels.hints.slice_axis], self._voxels.places)

    def on_source_slices(self, mask: Mask) -> Mask:
        """A [z, y, x] mask, with a plane for each of the source's own slices."""
        places = self._voxels.places
        return mask if places is None else mask[np.rint(places).astype(int)]

    def _title(self, view: View) -> str:
        if view.across != self._voxels.hints.slice_axis:
            return view.name
        count = self._shape[view.across]
        number = frame_number(self.point[view.across], count, self._voxels.hints, self._voxels.places)
        return f"{view.name}, frame {number} of {count}".removeprefix(", ")

    @cached_property
    def _coarse_points(self) -> tuple[Floats, Mask]:
        return self._points(_MAP_STEP)

    def _points(self, step: int) -> tuple[Floats, Mask]:
        """[3, H, W]: the stored place that each cell of `step` pixels shows. And which cells show any."""
        centres = np.indices([side // step for side in self._size]) * step + step / 2
        points, is_inside = np.zeros((3, *centres.shape[1:])), np.zeros(centres.shape[1:], bool)
        for view, corner, size in self._panels:
            shares = (centres - np.reshape(corner, (2, 1, 1))) / np.reshape(size, (2, 1, 1))
            is_inside |= (own := ((shares >= 0) & (shares < 1)).all(0))
            points[view.across][own] = self.point[view.across]
            for share, axis, flip in zip(shares, view.axes, view.flips, strict=True):
                points[axis][own] = (1 - share[own] if flip else share[own]) * self._shape[axis] - 0.5
        return points, is_inside


def _source_slice(at: int, places: Floats | None) -> int:
    return at if places is None else int(np.abs(places - at).argmin())


def frame_number(at: int, count: int, hints: DisplayHints, places: Floats | None) -> int:
    """Of the source's frame that is nearest to a stored slice, from 1, as viewers count."""
    return count - _source_slice(at, places) if hints.is_reversed else _source_slice(at, places) + 1


def extent_of(shape: Sequence[int], affine: Floats | None) -> Floats:
    """A volume's length along [z, y, x]: in millimetres or, with no place in the patient, in voxels."""
    return (np.ones(3) if affine is None else np.linalg.norm(affine[:3, 2::-1], axis=0)) * shape


def views_of(affine: Floats | None, slice_axis: int) -> list[View]:
    """The three planes, with that of the frames first."""
    return sorted(_turned_views(affine), key=lambda view: view.across != slice_axis)


def _turned_views(affine: Floats | None) -> list[View]:
    """Axial, coronal and sagittal, as DICOM viewers turn them. With no place in the patient, as they are stored."""
    import nibabel

    if affine is None:
        names = ("", "along a row", "along a column")
        return [View(at, axes, (False, False), names[at]) for at, axes in enumerate([(1, 2), (0, 2), (0, 1)])]
    patient_axes, signs = nibabel.io_orientation(affine).astype(int)[::-1].T.tolist()
    views = []
    for across in (2, 1, 0):
        (down, down_sign), (right, right_sign), _ = VIEWS[across]
        rows, columns = patient_axes.index(down), patient_axes.index(right)
        flips = (signs[rows] != down_sign, signs[columns] != right_sign)
        letters = _LETTERS[down][down_sign < 0] + _LETTERS[right][right_sign < 0]
        views.append(View(patient_axes.index(across), (rows, columns), flips, _NAMES[across], letters))
    return views
