"""Jobs on their way from the gateway to a runner. Each is a line of JSON, then its pixels. Nothing is pickled."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from whyserve.bundle.reading import Bundle
from whyserve.errors import MalformedInputError, UnavailableError
from whyserve.imaging.input_spec import InputSpec
from whyserve.imaging.prepare import Scan
from whyserve.schema.results import Geometry, ResultWarning
from whyserve.serving.observability.context import ID_PATTERN

LARGEST_CALL = 32 * 2**20


class _Header(BaseModel):
    request_id: str = Field(pattern=ID_PATTERN)
    model: str
    input: InputSpec
    options: dict[str, object]
    geometry: Geometry
    warnings: tuple[ResultWarning, ...]
    frames: int = 1


class Job(NamedTuple):
    request_id: str
    model: str
    input: InputSpec
    scan: Scan
    options: dict[str, object]

    def check(self, bundles: Mapping[str, Bundle]) -> None:
        """A job that gets past this cannot spoil a batch."""
        if self.model not in bundles or bundles[self.model].manifest.input != self.input:
            raise UnavailableError("The gateway and the runner hold different models. Retry once they are updated.")


def pack(request_id: str, bundle: Bundle, scan: Scan, options: BaseModel) -> bytes:
    header = _Header(
        request_id=request_id,
        model=bundle.manifest.name,
        input=bundle.manifest.input,
        options=options.model_dump(exclude_unset=True, exclude={"normal"}),
        geometry=scan.geometry,
        warnings=scan.warnings,
        frames=scan.frames,
    )
    return header.model_dump_json().encode() + b"\n" + scan.pixels.tobytes()


def unpack(body: bytes) -> list[Job]:
    """At least one job."""
    with contextlib.suppress(ValueError, OverflowError):
        if jobs := list(_jobs(body)):
            return jobs
    raise MalformedInputError("This is a runner, and that is not a job. Send images to the gateway.")


def _jobs(body: bytes) -> Iterator[Job]:
    at = 0
    while at < len(body):
        end = body.index(b"\n", at) + 1
        header = _Header.model_validate_json(body[at:end])
        pixels = np.frombuffer(body, np.uint8, math.prod(header.input.shape), end).reshape(header.input.shape)
        scan = Scan(pixels, header.geometry, header.warnings, header.frames)
        yield Job(header.request_id, header.model, header.input, scan, header.options)
        at = end + pixels.size
