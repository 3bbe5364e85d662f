"""Pictures to what a model takes, and the geometry that leads back."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field

from whyserve.imaging.decode import Picture
from whyserve.schema.arrays import Pixels, unit_range
from whyserve.schema.results import Geometry, PredictResult, ResultWarning, Size

# Per EXIF orientation: what turns the stored image upright, and the map from upright to stored
# coordinates, both on the unit square.
_ORIENTATIONS = {
    1: (None, [[1, 0, 0], [0, 1, 0]]),
    2: (Image.Transpose.FLIP_LEFT_RIGHT, [[-1, 0, 1], [0, 1, 0]]),
    3: (Image.Transpose.ROTATE_180, [[-1, 0, 1], [0, -1, 1]]),
    4: (Image.Transpose.FLIP_TOP_BOTTOM, [[1, 0, 0], [0, -1, 1]]),
    5: (Image.Transpose.TRANSPOSE, [[0, 1, 0], [1, 0, 0]]),
    6: (Image.Transpose.ROTATE_270, [[0, 1, 0], [-1, 0, 1]]),
    7: (Image.Transpose.TRANSVERSE, [[0, -1, 1], [-1, 0, 1]]),
    8: (Image.Transpose.ROTATE_90, [[0, -1, 1], [1, 0, 0]]),
}


class InputSpec(BaseModel):
    """The image that a model takes, and how it is made."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    size: int = Field(gt=0)
    channels: Literal[1, 3]
    resize: Literal["lanczos"] = "lanczos"  # to a square: nothing is cropped, the aspect is not kept
    background: float = Field(default=0.0, ge=0, le=1)  # shows through transparent pixels

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.size, self.size


@dataclass(frozen=True)
class Scan:
    """An image that is ready for one model."""

    pixels: Pixels  # [C, H, W]
    geometry: Geometry
    warnings: tuple[ResultWarning, ...] = ()


def prepare(picture: Picture, spec: InputSpec) -> Scan:
    """The model's pixels, with their place in the original."""
    return Scan(model_pixels(picture, spec), _geometry(picture, spec.size))


def with_input(result: PredictResult, scan: Scan, wanted: bool) -> PredictResult:
    """The result, with what the model saw where that was asked for."""
    return result.model_copy(update={"input": unit_range(scan.pixels)}) if wanted else result


def model_pixels(picture: Picture, spec: InputSpec) -> Pixels:
    """Composite, convert the channels, turn upright and resize, in that order. Returns [C, H, W]."""
    image = picture.image
    if image.mode.endswith("A"):
        mode = image.mode[:-1]
        backdrop = Image.new(mode, image.size, (round(spec.background * 255),) * len(mode))
        image = Image.composite(image.convert(mode), backdrop, image.getchannel("A"))
    if spec.channels == 1:
        image = image.convert("L")
    if (turn := _ORIENTATIONS[picture.orientation][0]) is not None:
        image = image.transpose(turn)
    pixels = np.atleast_3d(np.asarray(image.resize((spec.size, spec.size), Image.Resampling.LANCZOS)))
    return np.broadcast_to(pixels.transpose(2, 0, 1), spec.shape).copy()


def _geometry(picture: Picture, size: int) -> Geometry:
    width, height = picture.image.size
    model_to_unit = np.array([[1 / size, 0, 0.5 / size], [0, 1 / size, 0.5 / size], [0, 0, 1]])
    upright_to_stored = np.array([*_ORIENTATIONS[picture.orientation][1], [0, 0, 1]])
    unit_to_original = np.array([[width, 0, -0.5], [0, height, -0.5]])
    return Geometry(
        original=Size(width=width, height=height),
        model=Size(width=size, height=size),
        orientation=picture.orientation,
        model_to_original=(unit_to_original @ upright_to_stored @ model_to_unit).tolist(),
    )
