"""A picture as a Secondary Capture, the kind of DICOM image that every viewer shows."""

import io

import highdicom
from pydicom import Dataset
from pydicom.uid import generate_uid

from whyserve._version import __version__
from whyserve.imaging.dicom.parsing import frame_count
from whyserve.schema.arrays import Pixels
from whyserve.schema.results import NOTICE, ModelId

_SERIES_NUMBER = 9000  # far behind a study's acquired series
# What stays true of the source's pixels under an overlay.
_INHERITED = (
    "ImageLaterality",
    "PatientOrientation",
    "AnatomicalOrientationType",
    "BurnedInAnnotation",
    "RecognizableVisualFeatures",
    "LossyImageCompression",
    "LossyImageCompressionRatio",
    "LossyImageCompressionMethod",
)


def capture(pixels: Pixels, source: Dataset | None, frame: int, model: ModelId, summary: str) -> bytes:
    """[H, W, 3] in a new series: of the source's study, or else of a new study and patient."""
    study = _new_uid()
    image = highdicom.sc.SCImage(
        pixel_array=pixels,
        photometric_interpretation="RGB",
        bits_allocated=8,
        coordinate_system="PATIENT",
        patient_orientation=("L", "P"),
        study_instance_uid=study,
        series_instance_uid=_new_uid(),
        series_number=_SERIES_NUMBER,
        sop_instance_uid=_new_uid(),
        instance_number=1,
        manufacturer="whyserve",
        manufacturer_model_name=model.name,
        software_versions=(f"whyserve {__version__}", f"model {model.version}"),
        series_description="whyserve explanation, not for diagnostic use",
        content_qualification="RESEARCH",
        specific_character_set="ISO_IR 192",
    )
    image.PatientOrientation = []  # highdicom insists on one, but the standard lets it be unknown.
    image.ConversionType = "WSD"
    # A free text of at most 1,024 bytes.
    printable = "".join(letter if letter.isprintable() else " " for letter in f"{NOTICE} {summary}")
    image.DerivationDescription = printable.encode()[:1024].decode(errors="ignore")
    if source is None:
        image.PatientID = f"whyserve-{study[-20:]}"
        image.StudyDate, image.StudyTime = image.ContentDate, image.ContentTime
    else:
        _join(image, source, frame)
        image.StudyInstanceUID = image.StudyInstanceUID or study
    if "ImageLaterality" not in image:
        image.Laterality = "" if source is None else source.get("Laterality") or ""
    stream = io.BytesIO()
    image.save_as(stream, enforce_file_format=True)
    return stream.getvalue()


def _new_uid() -> str:
    return generate_uid(prefix=None)  # from a UUID, which needs no registered root


def _join(image: highdicom.sc.SCImage, source: Dataset, frame: int) -> None:
    # The source's values are copied as they are, valid or not: an archive matches patients by them.
    # highdicom looks up what to copy by the source's class, and knows no retired or private one.
    stand_in = source[:]
    stand_in.add_new("SOPClassUID", "UI", image.SOPClassUID)
    image.copy_patient_and_study_information(stand_in)
    list(image.iterall())  # Nested values become text, to be written again as UTF-8.
    for keyword in _INHERITED:
        if source.get(keyword):
            image[keyword] = source[keyword]
    if not (source.get("SOPClassUID") and source.get("SOPInstanceUID")):
        return
    reference = _reference(source)
    if frame_count(source) > 1:
        reference.ReferencedFrameNumber = frame + 1
    image.SourceImageSequence = [reference]
    if source.get("SeriesInstanceUID"):
        series = Dataset()
        series.SeriesInstanceUID = source.SeriesInstanceUID
        series.ReferencedInstanceSequence = [_reference(source)]
        image.ReferencedSeriesSequence = [series]


def _reference(source: Dataset) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = source.SOPClassUID, source.SOPInstanceUID
    return item
