"""A job on its way from the gateway to a runner: one line of JSON, then the pixels. Nothing is pickled."""

from collections.abc import Mapping

import numpy as np
from pydantic import BaseModel

from whyserve.bundle.reading import Bundle
from whyserve.errors import MalformedInputError, UnavailableError
from whyserve.imaging.prepare import InputSpec, Scan
from whyserve.schema.results import Geometry, ResultWarning

LARGEST_JOB = 16 * 2**20


class _Header(BaseModel):
    model: str
    input: InputSpec
    options: dict[str, object]
    geometry: Geometry
    warnings: tuple[ResultWarning, ...]


def pack(bundle: Bundle, scan: Scan, options: BaseModel) -> bytes:
    header = _Header(
        model=bundle.manifest.name,
        input=bundle.manifest.input,
        options=options.model_dump(exclude_unset=True),
        geometry=scan.geometry,
        warnings=scan.warnings,
    )
    return header.model_dump_json().encode() + b"\n" + scan.pixels.tobytes()


def unpack(body: bytes, bundles: Mapping[str, Bundle]) -> tuple[str, Scan, dict[str, object]]:
    """The model's name, the scan and the options. A job that gets past this cannot spoil a batch."""
    line, _, data = body.partition(b"\n")
    try:
        header = _Header.model_validate_json(line)
        pixels = np.frombuffer(data, np.uint8).reshape(header.input.shape)
    except ValueError:
        raise MalformedInputError("This is a runner, and that is not a job. Send images to the gateway.") from None
    if header.model not in bundles or bundles[header.model].manifest.input != header.input:
        raise UnavailableError("The gateway and the runner hold different models. Retry once they are updated.")
    return header.model, Scan(pixels, header.geometry, header.warnings), header.options
