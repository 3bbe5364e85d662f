"""What passes through a helper's pipes: a line of JSON, then blocks of bytes whose sizes it gives."""

import json
from typing import IO, Any, NamedTuple

from pydantic import BaseModel

from whyserve.core.verdict import Status

MANUFACTURER = "whyserve"  # of every result, which is how the node knows its own


class Message(NamedTuple):
    fields: dict[str, Any]
    blocks: list[bytes]


class FileLayout(BaseModel):
    """A file's place in a volume."""

    series: str
    size: tuple[int, int]
    instance_number: float | None
    slice_location: float | None
    positions: list[list[float] | None]  # of each frame
    orientations: list[list[float] | None]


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
    target: str | None = None
    question: str | None = None  # what the evidence answers, such as "Why not CNV"
    concepts: list[tuple[str, float]] = []  # with their contributions
    segments: list[Segment] = []
    warnings: list[str] = []
    coverage: str | None = None  # which frames of how many
    pixel_aspect: float = 1.0

    @property
    def status_text(self) -> str:
        return {"sure": "Assessed", "unsure": "Unsure", "unreliable": "Not assessed"}[self.status]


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
