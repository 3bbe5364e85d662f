"""DICOM files as one multipart/related body (PS3.18, 8.6.1.2)."""

import uuid
from collections.abc import Sequence

MEDIA_TYPE = 'multipart/related; type="application/dicom"'


def join(files: Sequence[bytes], media_type: bytes = b"application/dicom") -> bytes:
    boundary = uuid.uuid4().hex.encode()
    head = b"--%b\r\nContent-Type: %b\r\nContent-Length: %d\r\n\r\n"
    pieces = [piece for file in files for piece in (head % (boundary, media_type, len(file)), file, b"\r\n")]
    return b"".join([*pieces, b"--%b--\r\n" % boundary])


def content_type(body: bytes) -> str:
    return f"{MEDIA_TYPE}; boundary={_first_line(body)[2:].decode()}"


def split(body: bytes) -> list[bytes]:
    """The files of a body that `join` made."""
    return [part.partition(b"\r\n\r\n")[2][:-2] for part in body.split(_first_line(body))[1:-1]]


def _first_line(body: bytes) -> bytes:
    return body[: body.index(b"\r\n")]
