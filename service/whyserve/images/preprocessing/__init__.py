"""`Preprocessing`: the list of steps, stored in a bundle, that makes a model's input of an `Image`.

Serving, training, evaluation and the audit all apply it, so a model is always fed as it was trained.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

from whyserve.core.errors import UnfitOptionError, UnsuitableImageError
from whyserve.core.results import ResultWarning
from whyserve.core.types import Floats, Pixels, Values, as_floats
from whyserve.images.display import eight_bit
from whyserve.images.geometry import geometry_of
from whyserve.images.image import Image
from whyserve.images.preprocessing import intensity, pictures, spatial
from whyserve.images.preprocessing.step import Loader, Range, Stage, Step
from whyserve.images.readers.base import ReadOptions
from whyserve.images.sample import Sample
from whyserve.images.volumes.order import mixed_sizes
from whyserve.images.volumes.sequences import missing_sequences
from whyserve.images.volumes.volume import Frame

MonaiStep = (
    spatial.Orientation
    | spatial.Spacing
    | spatial.Resize
    | spatial.CropForeground
    | spatial.ResizeWithPadOrCrop
    | spatial.CenterSpatialCrop
    | intensity.ScaleIntensity
    | intensity.ScaleIntensityRange
    | intensity.ScaleIntensityRangePercentiles
    | intensity.NormalizeIntensity
)
AnyStep = Annotated[
    pictures.Display | pictures.Window | pictures.ResizePicture | spatial.LoadImage | MonaiStep,
    Field(discriminator="kind"),
]

SequenceName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9 _+*.-]{0,31}$")]
MOST_VALUES = 2**26  # in one input, such as four sequences of 256 x 256 x 256
_BLANK = ResultWarning(
    code="blank_image", message="The model's input is one flat colour. Check the image, its frame and its window."
)


class Preprocessing(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    steps: tuple[AnyStep, ...] = Field(min_length=1)
    size: tuple[PositiveInt, ...] = Field(min_length=2, max_length=3)  # the network's spatial axes, in its own order
    channels: PositiveInt
    neighbours: PositiveInt = 1  # adjacent slices, which fill the channels
    sequences: tuple[SequenceName, ...] = Field(default=(), exclude_if=lambda names: not names)  # one for each channel
    range: Range = (0, 1)  # about where the input's values lie: baselines, noise and pictures of it go by this

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not isinstance(self.steps[0], Loader) or any(isinstance(step, Loader) for step in self.steps[1:]):
            raise ValueError("The first step, and no other, loads the image")
        if self.channels not in ((1, 3) if self.parts == 1 else (self.parts,)) or not self.neighbours % 2:
            raise ValueError("The channels are 1 or 3, or sequences, or an odd number of neighbours")
        if self.neighbours > 1 and (self.sequences or len(self.size) == 3):
            raise ValueError("Neighbours are for a 2-D model of one sequence")
        if len({name.casefold() for name in self.sequences}) < len(self.sequences):
            raise ValueError("A sequence is named twice")
        if math.prod(self.shape) > MOST_VALUES:
            raise ValueError(f"The input has {math.prod(self.shape):,} values, over the limit of {MOST_VALUES:,}")
        given = size_after(self._later_steps, len(self.size))
        if any(side not in (None, wanted) for side, wanted in zip(given, self.size, strict=True)):
            raise ValueError(f"The steps give {spelt(given)} values, and the model takes {spelt(self.size)}")
        if not self.range[0] < self.range[1]:
            raise ValueError("The range's low end must be below its high end")
        return self

    @classmethod
    def for_pictures(
        cls,
        size: int | Sequence[int],
        channels: int,
        *,
        window: tuple[float, float] | None = None,
        background: float = 0,
        resize: pictures.Filter = "lanczos",
        crop: pictures.Crop | None = None,
        neighbours: int = 1,
        sequences: Sequence[str] = (),
    ) -> Self:
        """For a model that takes upright pictures in [0, 1]: as a viewer shows them, or in a fixed window."""
        sides = (size, size) if isinstance(size, int) else tuple(size)
        first = (
            pictures.Window(center=window[0], width=window[1]) if window else pictures.Display(background=background)
        )
        steps = (first, pictures.ResizePicture(size=sides, filter=resize, crop=crop))
        return cls(steps=steps, size=sides, channels=channels, neighbours=neighbours, sequences=tuple(sequences))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.channels, *self.size

    @property
    def parts(self) -> int:
        """How many images fill the channels."""
        return len(self.sequences) or self.neighbours

    @property
    def is_volumetric(self) -> bool:
        return len(self.size) == 3

    @property
    def is_displayed(self) -> bool:
        """Whether the model takes what a viewer shows. Otherwise it takes real values."""
        return isinstance(self.steps[0], pictures.Display)

    @property
    def gives_levels(self) -> bool:
        """Whether every value of the input is one of 256 levels, so that a byte holds it."""
        return all(isinstance(step, pictures.Display | pictures.ResizePicture) for step in self.steps)

    @property
    def read_options(self) -> ReadOptions:
        """What these steps need of a reader."""
        return ReadOptions(
            is_displayed=self.is_displayed,
            neighbours=self.neighbours,
            sequences=self.sequences,
            dimensions=len(self.size),
            is_x_first=isinstance(self.steps[0], spatial.LoadImage),
        )

    @property
    def background(self) -> float:
        """What shows through transparent pixels."""
        return first.background if isinstance(first := self.steps[0], pictures.Display) else 0

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]

    def in_words(self) -> str:
        kind = f"{self.neighbours} adjacent slices" if self.neighbours > 1 else "grey" if self.channels == 1 else "RGB"
        kind = f"the sequences {', '.join(self.sequences)}" if self.sequences else kind
        first, how = self.steps[0], ""
        if isinstance(first, pictures.Window):
            how = f", in the window {first.center:g},{first.width:g}"
        elif isinstance(first, spatial.LoadImage):
            how = f", from real values by {', '.join(step.kind for step in self.steps)}"
        return f"{spelt(self.size)} {'voxels' if self.is_volumetric else 'pixels'}, {kind}{how}"

    def to_unit(self, values: Any) -> Any:
        """An array or tensor in the model's range, on the scale on which that range is [0, 1]."""
        return values if self.range == (0, 1) else (values - self.range[0]) / (self.range[1] - self.range[0])

    def from_unit(self, values: Any) -> Any:
        return values if self.range == (0, 1) else self.range[0] + values * (self.range[1] - self.range[0])

    def as_picture(self, values: Floats) -> Pixels:
        """An input as [1 or 3, (slices,) rows, columns] of levels, for a figure that has no file to place it in."""
        return self.by_rows(eight_bit(self.to_unit(self.shown(values)).clip(0, 1)))

    def shown(self, values: Values) -> Values:
        """The channels of [..., C, *space] that a figure draws: the middle slice's, or the first sequence's."""
        axis = -len(self.shape)
        return values.take([self.neighbours // 2], axis) if values.shape[axis] == self.parts > 1 else values

    def by_rows(self, values: Any) -> Any:
        """An input or its map with any slices first, then rows, then columns. MONAI's LoadImage reverses that."""
        return values.swapaxes(-1, -len(self.size)) if isinstance(self.steps[0], spatial.LoadImage) else values

    def __call__(self, frame: Frame, options: ReadOptions) -> Sample:
        if options.prepared_range:
            stage = Stage(self._checked_input(frame.image.values), np.eye(len(self.size) + 1))
        else:
            stage = self._loaded(frame, options)
            for step in self._later_steps:
                options.check_wanted()
                stage = step.apply(stage, options)
        if stage.values.shape[1:] != self.size:
            raise UnsuitableImageError(
                f"The model's preprocessing makes {spelt(stage.values.shape[1:])} values of this image, and the model "
                f"takes {spelt(self.size)}. Its steps do not bring every image to that size, so send one that fits."
            )
        values = np.array(np.broadcast_to(as_floats(stage.values), self.shape), order="C")
        if stage.values.dtype != np.uint8 and not np.isfinite(values).all():
            raise UnsuitableImageError(
                "The image's values are too large for the model's preprocessing. Check its units."
            )
        is_blank = not np.ptp(stage.values.reshape(len(stage.values), -1), axis=1).any()
        geometry = geometry_of(frame.image, self.size, stage.to_stored, self._crops)
        return Sample(values, geometry, (*frame.warnings, *stage.warnings, *[_BLANK] * is_blank), frame.count)

    @property
    def _later_steps(self) -> list[Step]:
        return [step for step in self.steps if isinstance(step, Step)]

    @property
    def _crops(self) -> bool | None:
        """None where that depends on the image."""
        crops = [step.crop for step in self._later_steps if isinstance(step, pictures.ResizePicture)]
        return any(crops) if len(crops) == len(self._later_steps) else None

    def _checked_input(self, values: Floats) -> Floats:
        if values.shape != self.shape:
            raise UnfitOptionError(f"Bad option 'preprocess': none takes the model's input, of {spelt(self.shape)}.")
        return values

    def _loaded(self, frame: Frame, options: ReadOptions) -> Stage:
        loader, images, image = self.steps[0], frame.images, frame.image
        assert isinstance(loader, Loader)
        for each in images if self.sequences else [image]:
            self._check_suits(each)
        if len(images) < self.parts:  # The caller may have stacked the slices or the sequences already, as channels.
            if len(image.values) != self.parts or (image.values == image.values[:1]).all():
                if self.sequences:
                    raise missing_sequences(["all but one"], self.sequences)
                raise UnsuitableImageError(
                    f"The model takes {self.neighbours} adjacent slices, and this is a single one. Send its series."
                )
            images = [replace(image, values=channel[None]) for channel in image.values]
        if len({each.values.shape[1:] for each in images}) > 1:
            raise mixed_sizes()
        stages = [loader.load(each, self.channels // self.parts, options) for each in images]
        if len(stages) == 1:
            return stages[0]
        return stages[len(stages) // 2]._replace(values=np.concatenate([each.values for each in stages]))

    def _check_suits(self, image: Image) -> None:
        """Refuse an image that lacks the spacing or the units which the steps rely on."""
        if (step := next((each for each in self._later_steps if each.needs_affine), None)) and image.affine is None:
            raise UnsuitableImageError(
                f"The model's preprocessing has the step {type(step).__name__}, which needs a pixel spacing and an "
                "orientation. This file has none, as a JPEG or a PNG never does. Send the DICOM, NIfTI or NRRD file."
            )
        if (expected := self._expected_range) and (top := _top_level(image)):
            low, high = expected
            # Steps that are meant for such a picture span most of its levels. 16 bits often hold only 10 or 12.
            if low < -top / 8 or (top > 255 and low < 0) or not min(top, 1024) / 2 < high <= top * 9 / 8:
                raise UnsuitableImageError(
                    f"The model takes measured values from {low:g} to {high:g}, such as Hounsfield units. This image "
                    f"is a picture with levels from 0 to {top}, and has no real units. "
                    "Send the DICOM, NIfTI or NRRD file."
                )

    @property
    def _expected_range(self) -> Range | None:
        """Where the steps expect the file's values to lie. The first step that changes the values decides that."""
        if isinstance(first := self.steps[0], pictures.Window):
            return first.expected_range
        scaling = next((step for step in self._later_steps if step.range_after(None)), None)
        return scaling.expected_range if scaling else None


def size_after(steps: Sequence[Step], axes: int) -> tuple[int | None, ...]:
    """What these steps give. None stands for a side that depends on the image."""
    size: tuple[int | None, ...] = (None,) * axes
    for step in steps:
        try:
            size = step.size_after(size)
        except ValueError as error:
            raise ValueError(f"The step {type(step).__name__} does not fit the model: {error}") from None
    return size


def spelt(shape: Sequence[int | None]) -> str:
    return " x ".join(str(side or "any") for side in shape)


def _top_level(image: Image) -> int | None:
    """The white of a picture, or None for measured values. A picture's levels are unsigned, or lie in [0, 1]."""
    values = image.values
    if image.is_measured or values.dtype.kind == "i":
        return None
    if values.dtype.kind == "u":
        return np.iinfo(values.dtype).max
    return 1 if values.min() >= 0 and 0 < values.max() <= 1 else None
