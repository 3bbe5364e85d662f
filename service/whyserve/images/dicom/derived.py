"""What the three kinds of DICOM result share: their source, their maker, and texts that fit."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from highdicom import SOPClass
from highdicom.sr import CodedConcept
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from whyserve._version import __version__
from whyserve.core.types import Pixels
from whyserve.images.dicom import attributes
from whyserve.images.dicom.messages import MANUFACTURER, Findings
from whyserve.images.dicom.parsing import frame_count

_FIRST_SERIES_NUMBER = 9000  # far behind a study's acquired series
_SCHEME = "99WHYSERVE"  # The standard reserves this prefix for private codes.
_REQUIRED = "PatientID PatientName PatientBirthDate PatientSex AccessionNumber StudyID StudyDate StudyTime"


def new_uid() -> str:
    return uid.generate_uid(prefix=None)  # from a UUID, which needs no registered root


def text(value: str, most_bytes: int) -> str:
    """A backslash would part a DICOM value in two."""
    printable = "".join(letter if letter.isprintable() else " " for letter in value.replace("\\", "/"))
    return printable.encode()[:most_bytes].decode(errors="ignore").strip() or "-"


def code(meaning: str) -> CodedConcept:
    """A private code. Its value follows from the whole of its meaning."""
    return CodedConcept(hashlib.sha256(meaning.encode()).hexdigest()[:16].upper(), _SCHEME, text(meaning, 64))


def new_series(place: int, description: str, findings: Findings) -> dict[str, Any]:
    """The arguments of a highdicom object that is alone in its series."""
    title = description if findings.status == "sure" else f"{description}, {findings.status_text.lower()}"
    return {
        "series_instance_uid": new_uid(),
        "series_number": _FIRST_SERIES_NUMBER + place,
        "sop_instance_uid": new_uid(),
        "instance_number": 1,
        "manufacturer": MANUFACTURER,
        "manufacturer_model_name": text(findings.model, 64),
        "software_versions": (f"whyserve {__version__}", f"model {findings.version}"),
        "series_description": f"whyserve {title}, not for diagnostic use",
        "specific_character_set": "ISO_IR 192",
    }


@dataclass(frozen=True)
class SourceImage:
    """The frame that a result is derived from."""

    header: Dataset
    frame: int

    @property
    def frame_numbers(self) -> list[int] | None:
        return [self.frame + 1] if frame_count(self.header) > 1 else None

    def stand_in(self) -> Dataset:
        """The frame alone, as a plain image. highdicom refuses retired and private classes, and flawed sources."""
        header, image = self.header, Dataset()
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        image.SOPClassUID, image.Modality = uid.SecondaryCaptureImageStorage, "OT"
        for keyword in ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "Rows", "Columns"):
            image[keyword] = header[keyword]
        for keyword in _REQUIRED.split():
            setattr(image, keyword, None)
        position, orientation = attributes.position(header, self.frame), attributes.orientation(header, self.frame)
        spacing = attributes.pixel_spacing(header, self.frame)
        if header.get("FrameOfReferenceUID") and position and orientation and spacing:
            measures = attributes.for_frame(header, self.frame, "PixelMeasuresSequence")
            image.FrameOfReferenceUID = header.FrameOfReferenceUID
            image.ImagePositionPatient, image.ImageOrientationPatient = decimals(position), decimals(orientation)
            image.PixelSpacing = decimals(spacing)
            (thickness,) = attributes.numbers(measures, "SliceThickness", 1) or [0.0]
            (step,) = attributes.numbers(measures, "SpacingBetweenSlices", 1) or [0.0]
            image.SliceThickness, image.SpacingBetweenSlices = decimals(
                [thickness or abs(step) or 1, abs(step) or thickness or 1]
            )
        return image

    def adopt(self, result: SOPClass, others: Sequence[Self] = ()) -> None:
        """Put the result in this patient's study. What refers to a stand-in, also of `others`, gets the real class."""
        # The values are copied as they are, valid or not: an archive matches patients by them.
        # highdicom looks up what to copy by the source's class.
        everything, study = self.header[:], result.StudyInstanceUID
        everything.add_new("SOPClassUID", "UI", uid.SecondaryCaptureImageStorage)
        result.copy_patient_and_study_information(everything)
        result.StudyInstanceUID = result.StudyInstanceUID or study
        # Nested values become text on the way, to be written again as UTF-8.
        classes = {each.header.get("SOPInstanceUID"): each.header.get("SOPClassUID") for each in (self, *others)}
        for sequence in [element for element in result.iterall() if element.VR == "SQ"]:
            for item in sequence.value:
                if "ReferencedSOPInstanceUID" in item and item.ReferencedSOPInstanceUID in classes:
                    item.ReferencedSOPClassUID = classes[item.ReferencedSOPInstanceUID]

    def reference(self) -> Dataset:
        """An item that refers to the whole instance."""
        item = Dataset()
        item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = self.header.SOPClassUID, self.header.SOPInstanceUID
        return item


class Evidence(NamedTuple):
    """The frames that were explained, and the regions on them."""

    sources: list[SourceImage]  # one frame, or a volume's in their order
    key: int  # the one that the capture shows
    masks: Pixels  # [segments, frames, rows, columns] of 0 and 1

    @property
    def instances(self) -> list[SourceImage]:
        """One frame of each file."""
        return list({each.header.SOPInstanceUID: each for each in self.sources}.values())


def decimals(values: list[float]) -> list[str]:
    """Within the 16 characters of a decimal string."""
    return [f"{value:.9g}" for value in values]
