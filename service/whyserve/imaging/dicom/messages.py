"""What passes through a helper's pipes: a line of JSON, then blocks of bytes whose sizes it gives."""

import json
from typing import IO, Any, NamedTuple


class Message(NamedTuple):
    fields: dict[str, Any]
    blocks: list[bytes]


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
