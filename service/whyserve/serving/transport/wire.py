"""Jobs on their way from the gateway to a runner. Each is a line of JSON, then its pixels. Nothing is pickled."""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from whyserve.core.errors import MalformedInputError, VersionMissingError
from whyserve.core.results import Geometry, ResultWarning
from whyserve.images.input_spec import InputSpec
from whyserve.images.prepare import Sample
from whyserve.model.bundle.reading import Bundle
from whyserve.model.bundle.registry import Loaded, Registry, Version
from whyserve.serving.observability.context import ID_PATTERN

LARGEST_CALL = 32 * 2**20


class Sender(NamedTuple):
    request_id: str
    caller: str  # the same for all of one client's requests, and nothing that names it


class LoadedVersions(BaseModel):
    """A runner's versions of models."""

    loaded: list[str]
    broken: list[str]


class _Header(BaseModel):
    request_id: str = Field(pattern=ID_PATTERN)
    caller: str = Field(default="", max_length=64)
    model: str
    version: str = ""
    is_pinned: bool = False
    input: InputSpec
    options: dict[str, object]
    geometry: Geometry
    warnings: tuple[ResultWarning, ...]
    frames: int = 1


class Job(NamedTuple):
    header: _Header
    scan: Sample

    def model_in(self, registry: Registry[Loaded]) -> Version[Loaded]:
        """The gateway's version. While a runner lacks that, its own newest may give the whole of an answer.

        A job that gets past this cannot spoil a batch.
        """
        header = self.header
        found = registry.find(header.version)
        if not (found or header.is_pinned) and (versions := registry.served.get(header.model)):
            found = versions[0]
        if not found or found.bundle.manifest.input != header.input:
            raise VersionMissingError("The gateway and a runner hold different models. Retry once they are updated.")
        return found


def pack(sender: Sender, bundle: Bundle, is_pinned: bool, scan: Sample, options: BaseModel) -> bytes:
    header = _Header(
        **sender._asdict(),
        model=bundle.manifest.name,
        version=bundle.version,
        is_pinned=is_pinned,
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
        scan = Sample(pixels, header.geometry, header.warnings, header.frames)
        yield Job(header, scan)
        at = end + pixels.size
