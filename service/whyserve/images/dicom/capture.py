"""A picture as a Secondary Capture, the kind of DICOM image that every viewer shows."""

from fractions import Fraction

import highdicom
from pydicom import Dataset

from whyserve.core.results import NOTICE
from whyserve.core.types import Pixels
from whyserve.images.dicom import attributes
from whyserve.images.dicom.derived import SourceImage, decimals, new_series, new_uid, text
from whyserve.images.dicom.messages import Findings

# What stays true of the source's pixels under an overlay.
_INHERITED = (
    "PatientOrientation",
    "AnatomicalOrientationType",
    "BurnedInAnnotation",
    "RecognizableVisualFeatures",
    "LossyImageCompression",
    "LossyImageCompressionRatio",
    "LossyImageCompressionMethod",
)


def capture(pixels: Pixels, source: SourceImage | None, findings: Findings) -> Dataset:
    """[H, W, 3] in a new series: of the source's study, or else of a new study and patient."""
    image = highdicom.sc.SCImage(
        pixel_array=pixels,
        photometric_interpretation="RGB",
        bits_allocated=8,
        coordinate_system="PATIENT",
        patient_orientation=("L", "P"),
        study_instance_uid=new_uid(),
        content_qualification="RESEARCH",
        **new_series(0, "explanation", findings),
    )
    image.PatientOrientation = []  # highdicom insists on one, but the standard lets it be unknown.
    image.ConversionType = "WSD"
    image.DerivationDescription = text(f"{NOTICE} {findings.summary}", 1024)
    if source is None:
        image.PatientID = f"whyserve-{image.StudyInstanceUID[-20:]}"
        image.StudyDate, image.StudyTime = image.ContentDate, image.ContentTime
        image.Laterality = ""
    else:
        source.adopt(image)
        _inherit(image, source, findings.shows_planes)
        _refer(image, source)
    if "PixelSpacing" not in image and (aspect := Fraction(findings.pixel_aspect).limit_denominator(1000)) not in (
        0,
        1,
    ):
        image.PixelAspectRatio = [aspect.numerator, aspect.denominator]
    return image


def _inherit(image: Dataset, source: SourceImage, shows_planes: bool) -> None:
    header = source.header
    for keyword in _INHERITED:
        if header.get(keyword) and not (shows_planes and keyword == "PatientOrientation"):
            image[keyword] = header[keyword]
    side = attributes.laterality(header, source.frame)
    # The standard allows one of the two, and the series' own takes only L and R.
    setattr(image, "Laterality" if side == (header.get("Laterality") or "") else "ImageLaterality", side)
    if not shows_planes and (spacing := attributes.pixel_spacing(header, source.frame)):
        image.PixelSpacing = decimals(spacing)


def _refer(image: Dataset, source: SourceImage) -> None:
    header = source.header
    if not (header.get("SOPClassUID") and header.get("SOPInstanceUID")):
        return
    image.SourceImageSequence = [reference := source.reference()]
    if source.frame_numbers:
        reference.ReferencedFrameNumber = source.frame_numbers
    if header.get("SeriesInstanceUID"):
        series = Dataset()
        series.SeriesInstanceUID = header.SeriesInstanceUID
        series.ReferencedInstanceSequence = [source.reference()]
        image.ReferencedSeriesSequence = [series]
