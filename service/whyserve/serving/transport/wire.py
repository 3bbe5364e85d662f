"""Jobs on their way from the gateway to a runner. Each is a line of JSON, then its values. Nothing is pickled."""

import contextlib
import math
import zlib
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, PositiveInt

from whyserve.core.errors import MalformedInputError, VersionMissingError
from whyserve.core.options import PredictOptions
from whyserve.core.plan import Plan
from whyserve.core.results import Geometry, ResultWarning
from whyserve.core.stream import checked
from whyserve.core.types import as_floats, compact
from whyserve.images.preprocessing import MOST_VALUES
from whyserve.images.sample import Sample
from whyserve.model.bundle.manifest import Manifest
from whyserve.model.bundle.reading import Bundle
from whyserve.model.bundle.registry import Loaded, Registry, Version
from whyserve.serving.observability.context import ID_PATTERN

LARGEST_CALL = 4 * MOST_VALUES + 16 * 2**20  # the largest input, behind the jobs that were waiting to share its call


class Sender(NamedTuple):
    request_id: str
    caller: str  # the same for all of one client's requests, and nothing that names it


class LoadedVersions(BaseModel):
    """A runner's versions of models."""

    loaded: list[str]
    broken: list[str]


class Reading(BaseModel):
    """What the predictor tells the gateway of a scan, to watch for drift."""

    checksum: int  # of the model's input
    bins: list[int]  # one for each of the baseline's signals


class Answer(NamedTuple):
    """The predictor's, for one job. On its line, a tab parts the two: JSON holds none."""

    result: bytes  # a PredictResult, as JSON
    reading: Reading | None

    def line(self) -> bytes:
        return self.result + (b"\t" + self.reading.model_dump_json().encode() if self.reading else b"")

    @classmethod
    def of(cls, line: bytes) -> "Answer":
        result, _, reading = checked(line).partition(b"\t")
        return cls(result, Reading.model_validate_json(reading) if reading else None)


class _Header(BaseModel):
    request_id: str = Field(pattern=ID_PATTERN)
    caller: str = Field(default="", max_length=64)
    model: str
    version: str = ""
    is_pinned: bool = False
    interface: int  # see `_interface`
    shape: tuple[PositiveInt, ...]
    dtype: Literal["uint8", "float32"]  # see `compact`
    plan: Plan | None = None  # None for a prediction
    returns_input: bool = False
    sends_maps: bool = False  # each as soon as it is made
    is_counted: bool = True  # If not, the gateway wants this prediction for itself, as it does to measure drift.
    geometry: Geometry
    warnings: tuple[ResultWarning, ...]
    frames: int = 1


class Job(NamedTuple):
    header: _Header
    sample: Sample

    def model_in(self, registry: Registry[Loaded]) -> Version[Loaded]:
        """The gateway's version. While a runner lacks that, its own newest may give the whole of an answer.

        A job that gets past this cannot spoil a batch.
        """
        header = self.header
        found = registry.find(header.version)
        if not (found or header.is_pinned) and (versions := registry.served.get(header.model)):
            found = versions[0]
        own = found and (found.bundle.manifest.input.shape, _interface(found.bundle.manifest, header.plan))
        if not found or own != (header.shape, header.interface):
            raise VersionMissingError("The gateway and a runner hold different models. Retry once they are updated.")
        return found


def _interface(manifest: Manifest, plan: Plan | None) -> int:
    """What two versions must share for one to take the other's job: their preprocessing, and what a plan names."""
    concepts = manifest.concepts and len(manifest.concepts.items)
    named = plan and (
        plan.target and manifest.labels,
        len(manifest.latents),
        concepts,
        sorted(each.name for each in manifest.capabilities),
    )
    return zlib.crc32(repr((manifest.input.fingerprint, named)).encode())


def pack(
    sender: Sender,
    bundle: Bundle,
    is_pinned: bool,
    sample: Sample,
    work: PredictOptions | Plan,
    sends_maps: bool = False,
    is_counted: bool = True,
) -> bytes:
    values, plan = compact(sample.values), work if isinstance(work, Plan) else None
    header = _Header(
        **sender._asdict(),
        model=bundle.manifest.name,
        version=bundle.version,
        is_pinned=is_pinned,
        interface=_interface(bundle.manifest, plan),
        shape=values.shape,
        dtype="uint8" if values.dtype == np.uint8 else "float32",
        plan=plan,
        returns_input="input" in work.include,
        sends_maps=sends_maps,
        is_counted=is_counted,
        geometry=sample.geometry,
        warnings=sample.warnings,
        frames=sample.frames,
    )
    return header.model_dump_json().encode() + b"\n" + values.tobytes()


def unpack(body: bytes) -> list[Job]:
    """The jobs in a call's body, of which there must be at least one."""
    with contextlib.suppress(ValueError, OverflowError):
        if jobs := list(_jobs(body)):
            return jobs
    raise MalformedInputError("This is a runner, and that is not a job. Send images to the gateway.")


def _jobs(body: bytes) -> Iterator[Job]:
    at = 0
    while at < len(body):
        end = body.index(b"\n", at) + 1
        header = _Header.model_validate_json(body[at:end])
        values = (
            np.frombuffer(body, header.dtype, math.prod(header.shape), end).reshape(header.shape).copy()
        )  # so that it is aligned
        yield Job(header, Sample(as_floats(values), header.geometry, header.warnings, header.frames))
        at = end + values.nbytes
