"""MONAI's loading and its spatial transforms, in NumPy. The arguments have MONAI's names and defaults."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, model_validator

from whyserve.core.errors import TooLargeError
from whyserve.core.types import Floats, Indices
from whyserve.images.geometry import reoriented, scaling
from whyserve.images.image import Image
from whyserve.images.preprocessing.interpolation import along, smoothed, taps
from whyserve.images.preprocessing.pictures import with_channels
from whyserve.images.preprocessing.step import Loader, Stage, Step
from whyserve.images.readers.base import ReadOptions

Sides = tuple[int | None, ...]
# One number for all axes, or one for each. A side of 0 or less keeps the image's own.
Lengths = int | Annotated[tuple[Annotated[int, BeforeValidator(lambda side: side or -1)], ...], Field(min_length=1)]

_SAME = 1e-3  # MONAI's tolerance between two affines
_PYTORCH_PADDING = {"replicate": "edge", "circular": "wrap"}
_BYTES_PER_VALUE = 17  # the image as it was read; and a step's input, output and one term, in float32, with a mask


class LoadImage(Loader):
    """The real values, with the axis that the file stores fastest first. Nothing is turned upright or inverted."""

    kind: Literal["LoadImage"] = Field(default="LoadImage", alias="_target_")

    def load(self, image: Image, channels: int, options: ReadOptions) -> Stage:
        _check_size(image.values.shape[1:], channels, options)
        options.check_memory(image.values.size, _BYTES_PER_VALUE + max(0, image.values.itemsize - 4))
        values, warnings = with_channels(image.values, channels)
        values, rank = values.astype(np.float32), values.ndim - 1
        if not (is_finite := np.isfinite(values)).all():  # One NaN would make every score NaN.
            values[~is_finite] = values[is_finite].min() if is_finite.any() else 0
        values = np.broadcast_to(values, (channels, *values.shape[1:]))
        directions = None if image.affine is None else image.affine[:3, :rank]
        if directions is not None and rank == 2:
            # MONAI drops a slice's third coordinate, which suits axial ones. So drop the one across its own plane.
            directions = np.delete(directions, np.abs(np.cross(*directions.T)).argmax(), 0)
        return Stage(*reoriented(values, range(rank)[::-1], [False] * rank), directions, warnings)


class Orientation(Step):
    kind: Literal["Orientation"] = Field(default="Orientation", alias="_target_")
    axcodes: str | None = Field(default=None, pattern="^[LRPAIS]{2,3}$")
    as_closest_canonical: bool = False
    needs_affine: ClassVar[bool] = True

    @model_validator(mode="after")
    def _names_each_axis_once(self) -> Self:
        axes = ["LRPAIS".index(code) // 2 for code in self.axcodes or ""]
        if not (self.as_closest_canonical or (axes and len(set(axes)) == len(axes))):
            raise ValueError("it needs axcodes that name each axis once, such as RAS")
        return self

    def apply(self, stage: Stage, options: ReadOptions) -> Stage:
        from nibabel import orientations

        assert stage.directions is not None
        affine = np.eye((rank := len(stage.directions)) + 1)
        affine[:-1, :-1] = stage.directions
        wanted = orientations.axcodes2ornt(("RAS" if self.as_closest_canonical else self.axcodes or "")[:rank])
        places, signs = orientations.ornt_transform(orientations.io_orientation(affine), wanted).T
        order = np.argsort(places)
        return stage.moved(*reoriented(stage.values, order.tolist(), (signs[order] < 0).tolist()))

    def size_after(self, size: Sides) -> Sides:
        codes = "RAS" if self.as_closest_canonical else self.axcodes or ""
        if sorted("LRPAIS".index(code) // 2 for code in codes[: len(size)]) != list(range(len(size))):
            raise ValueError(f"its axcodes {codes} do not fit {len(size)} axes. A slice has L or R, and P or A")
        return size if len(set(size)) == 1 else (None,) * len(size)


class Spacing(Step):
    kind: Literal["Spacing"] = Field(default="Spacing", alias="_target_")
    pixdim: float | Annotated[tuple[float, ...], Field(min_length=1)]  # in mm; 0 or less keeps the image's own
    diagonal: bool = False
    mode: Literal["bilinear", "trilinear", "linear", "nearest"] = "bilinear"
    padding_mode: Literal["border", "zeros", "reflection"] = "border"
    align_corners: bool = False
    min_pixdim: float | tuple[float, ...] | None = None
    max_pixdim: float | tuple[float, ...] | None = None
    needs_affine: ClassVar[bool] = True

    def apply(self, stage: Stage, options: ReadOptions) -> Stage:
        from scipy.ndimage import affine_transform

        old = stage.directions
        assert old is not None
        shape, spacing = np.array(stage.values.shape[1:]), self._spacing(np.linalg.norm(old, axis=0))
        # The new axes are at right angles, even where a tilted gantry has sheared the old ones.
        rotation = np.eye(len(old)) if self.diagonal else old @ np.linalg.inv(np.linalg.cholesky(old.T @ old).T)
        back = np.eye(len(old) + 1)
        back[:-1, :-1] = step = np.linalg.solve(old, rotation * spacing)
        corners = np.array(list(product(*((0, side - 1) for side in shape)))).T
        placed = np.linalg.solve(step, corners)
        size = np.round(np.ptp(placed, axis=1) + 1)
        _check_size(size.tolist(), len(stage.values), options)
        # The grid starts at the corner that is first along every new axis. If none is, the two share their centre.
        is_first = (placed - placed.min(1, keepdims=True) <= 1e-8).all(0)
        back[:-1, -1] = corners[:, is_first.argmax()] if is_first.any() else shape / 2 - step @ (size / 2)
        if (size == shape).all() and np.allclose(back, np.eye(len(back)), atol=_SAME):
            return stage
        edges = {
            "border": "nearest",
            "zeros": "grid-constant",
            "reflection": "mirror" if self.align_corners else "reflect",
        }
        resample = _nearest if self.mode == "nearest" else partial(affine_transform, order=1)
        how = {"output_shape": size.astype(int), "mode": edges[self.padding_mode]}
        return stage.moved(np.stack([resample(channel, back, **how) for channel in stage.values]), back)

    def _spacing(self, own: Floats) -> Floats:
        """An axis keeps its own spacing if that lies between `min_pixdim` and `max_pixdim`."""
        wanted = np.take(self.pixdim, range(len(own)), mode="clip").astype(float)
        low, high = wanted.copy(), wanted.copy()
        for limits, given, widest in ((low, self.min_pixdim, np.minimum), (high, self.max_pixdim, np.maximum)):
            if given is not None:
                count = min(np.size(given), len(own))
                limits[:count] = widest(limits[:count], np.ravel(given)[:count])
        return np.where((wanted <= 0) | ((low - _SAME <= own) & (own <= high + _SAME)), own, wanted)

    def size_after(self, size: Sides) -> Sides:
        return (None,) * len(size)


class Resize(Step):
    kind: Literal["Resize"] = Field(default="Resize", alias="_target_")
    spatial_size: Lengths
    size_mode: Literal["all", "longest"] = "all"
    mode: Literal["area", "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic"] = "area"
    align_corners: bool | None = None
    anti_aliasing: bool = False
    anti_aliasing_sigma: NonNegativeFloat | tuple[NonNegativeFloat, ...] | None = None

    def apply(self, stage: Stage, options: ReadOptions) -> Stage:
        values, shape = stage.values, stage.values.shape[1:]
        size = _lengths(self.spatial_size, shape)
        if self.size_mode == "longest":
            size = [max(1, round(side * (size[0] / max(shape)))) for side in shape]
        _check_size(np.maximum(size, shape).tolist(), len(values), options)
        factors, offsets = [], []
        for axis, (old, new) in enumerate(zip(shape, size, strict=True)):
            given = self.anti_aliasing_sigma
            sigma = (old / new - 1) / 2 if given is None else float(np.take(given, axis, mode="clip"))
            if self.anti_aliasing and new < old and sigma:
                values = smoothed(values, axis + 1, sigma)
            if values is not stage.values:  # The step's input is still held, beside this axis's input and two terms.
                options.check_memory(1, 8 * stage.values.size + values.size * (4 + 8 * new / old))
            picks, weights = taps(old, new, self.mode, bool(self.align_corners))
            values = along(values, axis + 1, picks, weights)
            factors.append((old - 1) / (new - 1) if self.align_corners and min(old, new) > 1 else old / new)
            # `nearest` takes samples from one side of their cells, so the offset is measured and not assumed.
            offsets.append(float(np.mean((picks * weights).sum(1) - factors[-1] * np.arange(new))))
        return stage.moved(values, scaling(factors, offsets))

    def size_after(self, size: Sides) -> Sides:
        return (None,) * len(size) if self.size_mode == "longest" else _sides(self.spatial_size, size)


class _Padding(Step):
    mode: Literal["constant", "edge", "replicate", "reflect", "symmetric", "wrap", "circular"] = "constant"
    value: float = 0  # of a constant padding

    def _cut(self, stage: Stage, start: Indices, size: Indices, options: ReadOptions) -> Stage:
        """The box from `start`. What of it lies outside the image is padded."""
        _check_size(size.tolist(), len(stage.values), options)
        values = stage.values[:, *(slice(max(0, first), first + side) for first, side in zip(start, size, strict=True))]
        before = (-start).clip(0)
        widths = [(0, 0), *zip(before, size - before - values.shape[1:], strict=True)]
        how: dict[str, Any] = (
            {"constant_values": self.value}
            if self.mode == "constant"
            else {"mode": _PYTORCH_PADDING.get(self.mode, self.mode)}
        )
        return stage.moved(np.pad(values, widths, **how), scaling([1] * len(size), start.tolist()))


class CropForeground(_Padding):
    """Crops to the values above 0. An image with none is left whole, where MONAI would give an empty one."""

    kind: Literal["CropForeground"] = Field(default="CropForeground", alias="_target_")
    channel_indices: NonNegativeInt | tuple[NonNegativeInt, ...] | None = None
    margin: NonNegativeInt | tuple[NonNegativeInt, ...] = 0
    allow_smaller: bool = False
    k_divisible: int | tuple[int, ...] = 1

    def apply(self, stage: Stage, options: ReadOptions) -> Stage:
        values, shape = stage.values, stage.values.shape[1:]
        chosen = values if self.channel_indices is None else values.take(np.ravel(self.channel_indices), 0, mode="clip")
        if not (is_foreground := np.asarray((chosen > 0).any(0))).any():
            return stage
        found = [
            np.flatnonzero(np.moveaxis(is_foreground, axis, 0).reshape(side, -1).any(1))
            for axis, side in enumerate(shape)
        ]
        margin, multiple = (np.take(each, range(len(shape)), mode="clip") for each in (self.margin, self.k_divisible))
        start, end = np.array([each[0] for each in found]) - margin, np.array([each[-1] + 1 for each in found]) + margin
        if self.allow_smaller:
            start, end = start.clip(0), np.minimum(end, shape)
        size = -((start - end) // multiple.clip(1)) * multiple.clip(1)
        return self._cut(stage, start - (size - (end - start)) // 2, size, options)

    def size_after(self, size: Sides) -> Sides:
        return (None,) * len(size)


class ResizeWithPadOrCrop(_Padding):
    kind: Literal["ResizeWithPadOrCrop"] = Field(default="ResizeWithPadOrCrop", alias="_target_")
    spatial_size: Lengths
    method: Literal["symmetric", "end"] = "symmetric"

    def apply(self, stage: Stage, options: ReadOptions) -> Stage:
        shape = np.array(stage.values.shape[1:])
        size = np.array(_lengths(self.spatial_size, stage.values.shape[1:]))
        before = (size - shape) // 2 * (self.method == "symmetric")
        return self._cut(stage, np.where(size > shape, -before, shape // 2 - size // 2), size, options)

    def size_after(self, size: Sides) -> Sides:
        return _sides(self.spatial_size, size)


class CenterSpatialCrop(Step):
    """An image that is smaller than the box stays so."""

    kind: Literal["CenterSpatialCrop"] = Field(default="CenterSpatialCrop", alias="_target_")
    roi_size: Lengths

    def apply(self, stage: Stage, options: ReadOptions) -> Stage:
        size = np.minimum(_lengths(self.roi_size, shape := stage.values.shape[1:]), shape)
        return ResizeWithPadOrCrop(spatial_size=size.tolist()).apply(stage, options)

    def size_after(self, size: Sides) -> Sides:
        return tuple(
            min(new, old) if new and old else new for new, old in zip(_sides(self.roi_size, size), size, strict=True)
        )


def _nearest(values: Floats, back: Floats, output_shape: Indices, mode: str) -> Floats:
    """A point halfway between two voxels takes the even one, as in PyTorch. SciPy would take the later one."""
    from scipy.ndimage import map_coordinates

    places = np.tensordot(back[:-1, 1:-1], np.indices(output_shape[1:].tolist()), 1).T + back[:-1, -1]
    rows = (np.rint(places + row * back[:-1, 0]).T for row in range(output_shape[0]))
    return np.stack([map_coordinates(values, each, order=0, mode=mode) for each in rows])


def _sides(lengths: Lengths, own: Sides) -> Sides:
    given = (lengths,) * len(own) if isinstance(lengths, int) else lengths
    if len(given) != len(own):
        raise ValueError(f"its size has {len(given)} axes, and the model's input has {len(own)}")
    return tuple(side if side > 0 else kept for side, kept in zip(given, own, strict=True))


def _lengths(lengths: Lengths, shape: tuple[int, ...]) -> list[int]:
    return [side or 1 for side in _sides(lengths, shape)]


def _check_size(shape: Sequence[float], channels: int, options: ReadOptions) -> None:
    """A file's spacing can ask for any size."""
    if not (count := math.prod(shape)) <= (options.max_pixels if len(shape) == 2 else options.max_volume_bytes):
        raise TooLargeError(
            f"The model's preprocessing would make {count:,.0f} voxels of this image. Check its spacing, or raise "
            f"WHYSERVE_MAX_{'PIXELS' if len(shape) == 2 else 'VOLUME_BYTES'}."
        )
    options.check_memory(int(count) * channels, _BYTES_PER_VALUE)
