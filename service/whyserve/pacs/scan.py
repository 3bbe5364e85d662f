"""One scan's folder in the spool."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydicom import Dataset

from whyserve.core.storage.atomic import replacing
from whyserve.images.dicom.parsing import read_header
from whyserve.pacs.history import Instances

_IDENTITY = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber")


def digest(*texts: str) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class SpooledScan:
    """A spool folder's instances. Their headers are read once, so a folder that has grown needs a new object."""

    folder: Path

    @property
    def scan(self) -> str:
        return self.folder.name.partition(".")[0]

    @property
    def files(self) -> list[Path]:
        return sorted(self.folder.glob("*.dcm"))

    @property
    def instances(self) -> Instances:
        names = (path.stem.partition("_") for path in self.files)
        return {instance: int(number) if number else None for number, _, instance in names}

    @cached_property
    def headers(self) -> list[Dataset]:
        return list(map(_header, self.files))

    @property
    def patient(self) -> str:
        """A hash of whom its results are filed under. With the series' UID in it, it cannot be found by trying IDs."""
        keywords = ("SeriesInstanceUID", *_IDENTITY)
        return digest(*sorted({digest(*(str(each.get(key) or "") for key in keywords)) for each in self.headers}))

    @property
    def is_one_file(self) -> bool:
        """A view or a multi-frame file, for which no other instance is awaited."""
        return (self.folder / "whole").exists()

    @property
    def was_cut_off(self) -> bool:
        return any(self.folder.glob("open-*"))

    @property
    def refused(self) -> int:
        """How many of its instances the node has refused, and not been sent again."""
        return len(list(self.folder.glob("refused-*")))

    def results_folder(self, model: str) -> Path:
        return self.folder / f"results-{digest(model)}"

    def results(self, model: str) -> list[Path]:
        return sorted(self.results_folder(model).glob("*"))

    def keep(self, model: str, results: Sequence[bytes]) -> None:
        """Every attempt to deliver then sends the same objects."""
        with replacing(self.results_folder(model)) as new:
            new.mkdir()
            for number, data in enumerate(results):
                (new / str(number)).write_bytes(data)
        sync(self.folder)

    def sent_marker(self, model: str, kind: str) -> Path:
        """It exists once the archive has stored that object."""
        return self.folder / f"sent-{digest(model)}-{kind}"

    def is_done(self, model: str) -> bool:
        return (self.folder / f"done-{digest(model)}").exists()

    def mark_done(self, model: str) -> None:
        (self.folder / f"done-{digest(model)}").touch()


def _header(path: Path) -> Dataset:
    with path.open("rb") as file:
        return read_header(file)[:]  # The slice is a copy without the file's bytes, which pydicom may keep.


def size_of(folder: Path) -> int:
    """Of the files in it and below it."""
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def sync(folder: Path) -> None:
    """A new name is safe only once its folder is."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
