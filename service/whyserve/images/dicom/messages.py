"""What passes through a helper's pipes: a line of JSON, then blocks of bytes whose sizes it gives."""

import json
from typing import IO, Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from whyserve.core.verdict import Status
from whyserve.images.image import DisplayHints, Image, LookupTable

MANUFACTURER = "whyserve"  # of every result, which is how the node knows its own


class Message(NamedTuple):
    fields: dict[str, Any]
    blocks: list[bytes]


class FileLayout(BaseModel):
    """A file's place in a volume."""

    series: str
    description: str  # of the series, which may name its sequence
    patient: str
    is_identified: bool
    size: tuple[int, int]
    is_localizer: bool
    is_slice: bool  # It has a place in a volume whose other slices are files of their own.
    acquisition: list[float]  # its echo, its time point and the like, in the order in which they sort it
    image_type: list[str]
    instance_number: float | None
    slice_location: float | None
    positions: list[list[float] | None]  # of each frame
    orientations: list[list[float] | None]
    affine: list[list[float]] | None  # of the first frame


class Segment(BaseModel):
    """A region of evidence. Its mask travels beside it."""

    label: str
    colour: tuple[int, int, int]
    contribution: float | None = None  # a concept's


class Findings(BaseModel):
    """What the DICOM results say."""

    model: str
    version: str
    summary: str
    status: Status  # the verdict's
    labels: list[str] = []  # the class, or a multi-label model's findings; none if it is unreliable
    probabilities: dict[str, float] = {}
    values: dict[str, float] = {}  # a regression's
    intervals: dict[str, tuple[float, float]] = {}
    sequences: dict[str, float] = {}  # what each adds to the target
    target: str | None = None
    question: str | None = None  # what the evidence answers, such as "Why not CNV"
    concepts: list[tuple[str, float]] = []  # with their contributions
    segments: list[Segment] = []
    warnings: list[str] = []
    coverage: str | None = None  # which frames of how many
    pixel_aspect: float = 1.0
    shows_planes: bool = False  # The capture is three planes of a volume, and not one frame on its own pixels.

    @property
    def explains_the_answer(self) -> bool:
        return self.labels[:1] == [self.target] or self.target in self.values

    @property
    def status_text(self) -> str:
        return {"sure": "Assessed", "unsure": "Unsure", "unreliable": "Not assessed"}[self.status]


def pack_image(image: Image) -> Message:
    table, values = image.display.table, image.values.transpose(1, 2, 0)  # Colour is decoded with its channels last.
    fields = {
        "shape": values.shape,
        "dtype": values.dtype.str,
        "affine": None if image.affine is None else image.affine.tolist(),
        "is_measured": image.is_measured,
        "display": vars(image.display) | {"table": table and [table.first, table.entries.tolist()]},
    }
    return Message(fields, [values.tobytes(), b"" if image.padding is None else image.padding.tobytes()])


def unpack_image(message: Message) -> Image:
    fields, (values, padding) = message
    hints: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in fields["display"].items()
    }
    hints["table"] = hints["table"] and LookupTable(hints["table"][0], np.array(hints["table"][1], np.uint16))
    return Image(
        np.frombuffer(values, fields["dtype"]).reshape(fields["shape"]).transpose(2, 0, 1),
        fields["affine"] and np.array(fields["affine"]),
        fields["is_measured"],
        DisplayHints(**hints),
        padding=np.frombuffer(padding, bool).reshape(fields["shape"][:2]) if padding else None,
    )


def send(pipe: IO[bytes], message: Message) -> None:
    pipe.write(json.dumps([message.fields, [len(block) for block in message.blocks]]).encode() + b"\n")
    pipe.writelines(message.blocks)
    pipe.flush()


def receive(pipe: IO[bytes]) -> Message:
    if not (line := pipe.readline()).endswith(b"\n"):
        raise EOFError
    fields, sizes = json.loads(line)
    blocks = [pipe.read(size) for size in sizes]
    if [len(block) for block in blocks] != sizes:
        raise EOFError
    return Message(fields, blocks)
