"""`Sample`: a model's input, and the geometry that leads back to its file."""

from dataclasses import dataclass

from whyserve.core.results import Geometry, ResultWarning
from whyserve.core.types import Floats


@dataclass(frozen=True)
class Sample:
    """Code that takes a sample knows nothing of files or bit depths, and does not count its axes."""

    values: Floats  # float32 [C, *space], in the model's own range
    geometry: Geometry
    warnings: tuple[ResultWarning, ...] = ()
    frames: int = 1  # in its file or series
