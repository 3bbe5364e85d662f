"""Telling which of a folder's or a zip's scans is which of a model's sequences, by their names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from whyserve.core.errors import UnsuitableImageError
from whyserve.images.readers import kind_of
from whyserve.images.readers.base import ReadOptions
from whyserve.images.readers.dicom import DicomReader
from whyserve.images.volumes.listing import naming
from whyserve.images.volumes.members import Files, Member, Uploads, is_numbered_run, members

# A scan whose name has one of these words, which a sequence's name lacks, is something else: T2 FLAIR is not T2.
_QUALIFIERS = {"flair", "post", "gd", "gad", "gado", "ce", "c", "star", "adc", "seg", "segmentation", "mask", "label"}
_NNUNET_CHANNEL = re.compile(r"_(00\d\d)(\.[a-z]+)+$", re.IGNORECASE)


class Candidate(NamedTuple):
    """One scan among several files: a DICOM series, a file, or a folder of numbered pictures."""

    members: list[Member]
    texts: list[str]  # that may name its sequence, the most telling first
    is_picture: bool = False


def candidates(files: Files, options: ReadOptions) -> list[Candidate]:
    series: dict[str, Candidate] = {}
    pictures: dict[PurePosixPath, list[Member]] = defaultdict(list)
    found: list[Candidate] = []

    def texts(member: Member) -> list[str]:
        path = PurePosixPath((files.names[member.place] if isinstance(files, Uploads) else member.name) or "")
        return [path.name, path.parent.name]

    for member in members(files, options):
        if (kind := kind_of(data := member.read())) == "dicom":
            with naming(member, True):
                layout = DicomReader(data, options).layout()
            if layout:
                named = Candidate([], [layout.description, *texts(member)[::-1]])
                series.setdefault(layout.series, named).members.append(member)
        elif kind in ("raster", "tiff"):
            pictures[PurePosixPath(member.name or "").parent].append(member)
        elif kind or member.name is None:
            found.append(Candidate([member], texts(member)))
    for folder, inside in pictures.items():
        is_stack = is_numbered_run([each.name for each in inside]) and sequence_in(folder.name, options.sequences)
        singles = [Candidate([each], texts(each), True) for each in inside]
        found += [Candidate(inside, [folder.name], True)] if is_stack else singles
    return [*series.values(), *found]


def by_sequence(found: Sequence[Candidate], names: Sequence[str]) -> dict[str, list[Member]]:
    """The scans that bear a sequence's name. Any others, such as a study's further series, are passed over."""
    named: dict[str, list[Candidate]] = defaultdict(list)
    for candidate in found:
        if name := _sequence_of(candidate, names):
            named[name].append(candidate)
    if doubled := [name for name in names if len(named.get(name, ())) > 1]:
        raise UnsuitableImageError(
            f"The sequence {doubled[0]} is doubled: {len(named[doubled[0]])} of the scans bear its name. "
            "Send only one of them, or give each sequence by name."
        )
    return {name: each[0].members for name, each in named.items()}


def _sequence_of(candidate: Candidate, names: Sequence[str]) -> str | None:
    for text in candidate.texts:
        if name := sequence_in(text, names):
            return name
        if _QUALIFIERS.intersection(_words(text)) - {"c"}:  # Its folder's name must not pass a mask off as the scan.
            return None
    numbered = _NNUNET_CHANNEL.search(candidate.texts[0])
    return names[int(numbered[1])] if numbered and int(numbered[1]) < len(names) else None


def sequence_in(text: str, names: Sequence[str]) -> str | None:
    """The longest name whose words stand in the text, in any case: `BraTS_001_T1.nii.gz` has t1, and not t1ce."""
    words = _words(text)

    def fits(name: str) -> bool:
        own = _words(name)
        starts = [at for at in range(len(words)) if words[at : at + len(own)] == own]
        # A patient's own name comes first, and may have any word in it.
        return any(not _QUALIFIERS.intersection(words[max(0, at - 1) :]) - {*own} for at in starts)

    fitting = sorted(filter(fits, names), key=len, reverse=True)
    return fitting[0] if fitting and len(fitting[0]) > len(fitting[1] if fitting[1:] else "") else None


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold().replace("*", " star"))
