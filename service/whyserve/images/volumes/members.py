"""The files of a series, each read when it is needed."""

import io
import re
import shutil
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from whyserve.core.errors import MalformedInputError, NotAnImageError, TooLargeError, require_memory
from whyserve.core.types import printable
from whyserve.images.readers import is_zip
from whyserve.images.readers.base import ReadOptions, corrupt

_LARGEST_MEMBER_SHARE = 2  # of the limit on a volume, since a member is inflated whole


class Member(NamedTuple):
    place: int  # among the files as they were sent, from 0
    read: Callable[[], bytes]
    name: str | None = None  # in a zip or a folder


class Uploads(list[bytes]):
    """Files in the order in which they were sent. Their names say which sequence each is, and nothing else."""

    def __init__(self, files: Sequence[bytes], names: Sequence[str]) -> None:
        super().__init__(files)
        self.names = names


class Series(list[Member]):
    """Some of a folder's files, which are one scan."""

    def __init__(self, paths: Sequence[Path], folder: Path) -> None:
        super().__init__(
            Member(at, each.read_bytes, each.relative_to(folder).as_posix()) for at, each in enumerate(paths)
        )


Files = bytes | Path | Sequence[bytes] | Sequence[Member]  # one file, a folder, or several files
Scan = Files | dict[str, Files]  # For a model of several sequences, each may be given by name.


def members(files: Files, options: ReadOptions) -> list[Member]:
    """The files of a folder, a zip or a list. Where they have names, they are sorted by those."""
    if isinstance(files, Path):
        found: list[Member] = Series([path for path in sorted(files.rglob("*")) if path.is_file()], files)
    elif isinstance(files, bytes) and is_zip(files):
        found = _unzipped(files, options)
    else:
        listed = enumerate([files] if isinstance(files, bytes) else files)
        found = [each if isinstance(each, Member) else Member(at, partial(bytes, each)) for at, each in listed]
    found = [each for each in found if not _is_clutter(each.name or "")]
    options.check_volume(len(found), 0)
    return sorted(found, key=lambda each: _natural(each.name or ""))


def is_numbered_run(names: Sequence[str | None]) -> bool:
    """Whether the names differ in one number and nothing else, as those of exported slices do."""
    if None in names:
        return False
    parts = [_natural(name or "") for name in names]
    if len(set(map(len, parts))) > 1:
        return False
    differing = [at for at, values in enumerate(zip(*parts, strict=True)) if len(set(values)) > 1]
    return len(differing) == 1 and differing[0] % 2 == 1


def zipped(files: Sequence[Member]) -> bytes:
    """Uncompressed, and with the files in the order of their places."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for member in sorted(files, key=lambda each: each.place):
            archive.writestr(printable(member.name or str(member.place)), member.read())
    return stream.getvalue()


def _unzipped(data: bytes, options: ReadOptions) -> list[Member]:
    # zipfile makes an object of every entry before any can be counted.
    if data.count(b"PK\x01\x02") > 8 * options.max_frames:
        raise TooLargeError(
            f"The zip holds far over the limit of {options.max_frames:,} files. "
            "Raise WHYSERVE_MAX_FRAMES, or send a part of it."
        )
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except Exception:
        raise corrupt("zip") from None
    entries = [each for each in archive.infolist() if not each.is_dir()]
    options.check_volume(0, sum(each.file_size for each in entries))
    largest, most = (
        max((each.file_size for each in entries), default=0),
        options.max_volume_bytes // _LARGEST_MEMBER_SHARE,
    )
    if largest > most:
        raise TooLargeError(
            f"A file in the zip unpacks to over the limit of {most:,} bytes. "
            "Send it by itself, or raise WHYSERVE_MAX_VOLUME_BYTES, of which that is half."
        )
    require_memory(largest, options.memory)
    if any(each.flag_bits & 1 for each in entries):
        raise MalformedInputError("The zip is encrypted. Send one with no password.")
    # Only Deflate is inflated by pieces of a bounded size.
    if any(each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in entries):
        raise NotAnImageError("The zip's kind of compression is not read. Use Deflate, or none.")

    def read(entry: zipfile.ZipInfo) -> bytes:
        try:
            with archive.open(entry) as stream:
                shutil.copyfileobj(stream, whole := io.BytesIO())  # One read would hold the file twice.
                return whole.getvalue()
        except Exception:
            raise corrupt("zip") from None

    return [Member(at, partial(read, entry), entry.filename) for at, entry in enumerate(entries)]


def _is_clutter(name: str) -> bool:
    """What a desktop or a disc adds by itself."""
    parts = PurePosixPath(name.replace("\\", "/").lower()).parts
    return any(part.startswith(".") or part in ("__macosx", "thumbs.db", "desktop.ini", "dicomdir") for part in parts)


def _natural(name: str) -> list[str]:
    """slice2 comes before slice10."""
    return [part.zfill(32) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", name.lower()))]
