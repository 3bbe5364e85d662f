"""Pictures to what a model takes, and the geometry that leads back."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageChops

from whyserve.core.results import Geometry, PredictResult, ResultWarning, Size
from whyserve.core.types import Pixels, as_floats
from whyserve.images.input_spec import InputSpec
from whyserve.images.picture import Picture, to_upright

# Per EXIF orientation, the map from upright to stored coordinates, both on the unit square.
_UPRIGHT_TO_STORED = {
    1: [[1, 0, 0], [0, 1, 0]],
    2: [[-1, 0, 1], [0, 1, 0]],
    3: [[-1, 0, 1], [0, -1, 1]],
    4: [[1, 0, 0], [0, -1, 1]],
    5: [[0, 1, 0], [1, 0, 0]],
    6: [[0, 1, 0], [-1, 0, 1]],
    7: [[0, -1, 1], [-1, 0, 1]],
    8: [[0, -1, 1], [1, 0, 0]],
}
_COLOUR_NOISE = 4  # levels by which a grey scan's channels may differ after lossy compression

_COLOUR_DISCARDED = ResultWarning(
    code="colour_discarded", message="The image has colour, and the model takes grey. Only its brightness was used."
)
_BLANK = ResultWarning(
    code="blank_image", message="The model's input is one flat colour. Check the image, its frame and its window."
)


@dataclass(frozen=True)
class Sample:
    """An image that is ready for one model."""

    pixels: Pixels  # [C, H, W]
    geometry: Geometry
    warnings: tuple[ResultWarning, ...] = ()
    frames: int = 1  # in its file or series


def prepare(picture: Picture, spec: InputSpec) -> Sample:
    """Composite, convert the channels, turn upright, then crop and resize, in that order."""
    image, warnings = flatten(picture.image, spec.background), list(picture.warnings)
    if spec.channels == 1 and image.mode == "RGB":
        if _has_colour(image):
            warnings.append(_COLOUR_DISCARDED)
        image = image.convert("L")
    image = to_upright(image, picture.orientation)
    seen = spec.seen_box(*image.size)
    left, top, right, bottom = (share * side for share, side in zip(seen, image.size * 2, strict=True))
    image = image.resize((spec.size, spec.size), Image.Resampling[spec.resize.upper()], (left, top, right, bottom))
    pixels = np.broadcast_to(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1), spec.shape).copy()
    if (pixels == pixels[:, :1, :1]).all():
        warnings.append(_BLANK)
    return Sample(pixels, _geometry(picture, spec, seen), tuple(warnings), picture.frames)


def with_input(result: PredictResult, scan: Sample, wanted: bool) -> PredictResult:
    """The result, with what the model saw where that was asked for."""
    return result.model_copy(update={"input": as_floats(scan.pixels)}) if wanted else result


def flatten(image: Image.Image, background: float) -> Image.Image:
    """Mode L or RGB, with the background showing through where the image is transparent."""
    if not image.mode.endswith("A"):
        return image
    mode = image.mode[:-1]
    backdrop = Image.new(mode, image.size, (round(background * 255),) * len(mode))
    return Image.composite(image.convert(mode), backdrop, image.getchannel("A"))


def _has_colour(image: Image.Image) -> bool:
    red, green, blue = image.split()
    return any(np.asarray(ImageChops.difference(green, other)).max() > _COLOUR_NOISE for other in (red, blue))


def _geometry(picture: Picture, spec: InputSpec, seen: tuple[float, float, float, float]) -> Geometry:
    (width, height), size, (left, top, right, bottom) = picture.image.size, spec.size, seen
    across, down = (right - left) / size, (bottom - top) / size
    model_to_unit = np.array([[across, 0, left + across / 2], [0, down, top + down / 2], [0, 0, 1]])
    upright_to_stored = np.array([*_UPRIGHT_TO_STORED[picture.orientation], [0, 0, 1]])
    unit_to_original = np.array([[width, 0, -0.5], [0, height, -0.5]])
    return Geometry(
        original=Size(width=width, height=height),
        model=Size(width=size, height=size),
        orientation=picture.orientation,
        model_to_original=(unit_to_original @ upright_to_stored @ model_to_unit).tolist(),
        crop=list(seen) if spec.crop else None,
    )
