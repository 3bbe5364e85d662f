"""What a preprocessing step takes, and what it gives."""

from typing import ClassVar, NamedTuple

from pydantic import BaseModel, ConfigDict

from whyserve.core.results import ResultWarning
from whyserve.core.types import Floats, Values
from whyserve.images.image import Image
from whyserve.images.readers.base import ReadOptions

Range = tuple[float, float]


class Stage(NamedTuple):
    """An image part of the way through its steps."""

    values: Values  # [C, *space]: float32, or 8-bit levels that stand for [0, 1]
    to_stored: Floats  # from these indices to those of the file's grid; see `geometry`
    directions: Floats | None = None  # [n, n]: each column is one index's step in the patient, in mm
    warnings: tuple[ResultWarning, ...] = ()

    def moved(self, values: Values, back: Floats) -> "Stage":
        """The stage with values on a new grid. `back` maps that grid's indices to the present one's."""
        directions = None if self.directions is None else self.directions @ back[:-1, :-1]
        return Stage(values, self.to_stored @ back, directions, self.warnings)


class _Described(BaseModel):
    """In a manifest, a step is written as MONAI writes a transform: its `_target_` beside its arguments."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, serialize_by_alias=True)


class Loader(_Described):
    """The first step of a list: it takes the file's image, or each of several adjacent slices."""

    def load(self, image: Image, channels: int, options: ReadOptions) -> Stage:
        """A grey image may come back with one channel, if no later step could treat its copies differently."""
        raise NotImplementedError


class Step(_Described):
    needs_affine: ClassVar[bool] = False

    def apply(self, stage: Stage, options: ReadOptions) -> Stage:
        raise NotImplementedError

    def size_after(self, size: tuple[int | None, ...]) -> tuple[int | None, ...]:
        """The size that the step makes of this one. None stands for a side that depends on the image."""
        return size

    def range_after(self, values: Range | None) -> Range | None:
        """About where the values then lie. None: in the file's own units."""
        return values

    @property
    def expected_range(self) -> Range | None:
        """Where it expects the values that it gets, if it does not work that out from them."""
        return None
