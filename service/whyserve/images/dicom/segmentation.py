"""The regions of evidence on a frame or in a volume, as a DICOM Segmentation."""

import numpy as np
from highdicom import AlgorithmIdentificationSequence, seg
from highdicom.color import CIELabColor
from pydicom import Dataset
from pydicom.sr.codedict import codes

from whyserve.images.dicom.derived import Evidence, SourceImage, code, new_series, text
from whyserve.images.dicom.messages import Findings

_SAME_PLANE = 0.01  # in direction cosines


def segmentation(evidence: Evidence, findings: Findings) -> Dataset:
    """Each segment has a frame on every one of the sources, also where it is empty."""
    source, (stand_ins, are_places_made_up) = evidence.sources[evidence.key], _stand_ins(evidence.sources)
    algorithm = AlgorithmIdentificationSequence(
        text(findings.model, 64), codes.DCM.ArtificialIntelligence, findings.version
    )
    descriptions = [
        seg.SegmentDescription(
            segment_number=number,
            segment_label=text(segment.label, 64),
            segmented_property_category=code("Evidence used by a model"),
            segmented_property_type=code(segment.label),
            algorithm_type="AUTOMATIC",
            algorithm_identification=algorithm,
            display_color=CIELabColor.from_rgb(*segment.colour),
        )
        for number, segment in enumerate(findings.segments, 1)
    ]
    result = seg.Segmentation(
        source_images=stand_ins,
        pixel_array=np.moveaxis(evidence.masks, 0, -1),
        segmentation_type="BINARY",
        segment_descriptions=descriptions,
        device_serial_number=findings.version,
        content_label="EVIDENCE",
        content_description=text(_description(findings), 64),
        content_creator_name="whyserve^",
        omit_empty_frames=False,
        **new_series(2, "evidence", findings),
    )
    if are_places_made_up:
        _remove_places(result)
    _refer(result, evidence)
    source.adopt(result)
    if "FrameOfReferenceUID" not in result:
        result.PatientOrientation = source.header.get("PatientOrientation") or []
    for keyword in ("LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod"):
        if source.header.get("LossyImageCompression") == "01" and source.header.get(keyword):
            result[keyword] = source.header[keyword]
    return result


def _stand_ins(sources: list[SourceImage]) -> tuple[list[Dataset], bool]:
    """Each bears its index as its UID. And whether they were given places, since highdicom stacks no others."""
    images = [each.stand_in() for each in sources]
    places = [tuple(image.get("ImagePositionPatient") or ()) for image in images]
    planes = np.array([image.get("ImageOrientationPatient") or [0] * 6 for image in images], float)
    is_stack = all(places) and len(set(places)) == len(places) and np.ptp(planes, axis=0).max() < _SAME_PLANE
    are_made_up = len(images) > 1 and not is_stack
    for at, image in enumerate(images):
        image.add_new("SOPInstanceUID", "UI", str(at))
        if are_made_up:
            image.FrameOfReferenceUID, image.ImagePositionPatient = "1", [0, 0, at]
            image.ImageOrientationPatient, image.PixelSpacing, image.SliceThickness = [1, 0, 0, 0, 1, 0], [1, 1], 1
        elif at:  # highdicom wants these equal to the last digit.
            for keyword in ("FrameOfReferenceUID", "ImageOrientationPatient", "PixelSpacing"):
                image[keyword] = images[0][keyword]
    return images, are_made_up


def _remove_places(result: Dataset) -> None:
    del result.FrameOfReferenceUID, result.PositionReferenceIndicator, result.DimensionIndexSequence[1:]
    result.pop("DimensionOrganizationType", None)
    for groups in (*result.SharedFunctionalGroupsSequence, *result.PerFrameFunctionalGroupsSequence):
        for keyword in ("PlanePositionSequence", "PlaneOrientationSequence", "PixelMeasuresSequence"):
            groups.pop(keyword, None)
        for content in groups.get("FrameContentSequence", ()):
            content.DimensionIndexValues = content.DimensionIndexValues[0]
            for keyword in ("StackID", "InStackPositionNumber"):
                content.pop(keyword, None)


def _refer(result: Dataset, evidence: Evidence) -> None:
    """Make what refers to the stand-ins refer to the real frames."""
    items = [each.DerivationImageSequence[0].SourceImageSequence[0] for each in result.PerFrameFunctionalGroupsSequence]
    # The segments' frames on one slice share an item, so all are looked up before any is changed.
    sources = [evidence.sources[int(item.ReferencedSOPInstanceUID)] for item in items]
    for item, source in zip(items, sources, strict=True):
        item.update(source.reference())
        if source.frame_numbers:
            item.ReferencedFrameNumber = source.frame_numbers
    result.SourceImageSequence = [each.reference() for each in evidence.instances]
    result.ReferencedSeriesSequence[0].ReferencedInstanceSequence = [each.reference() for each in evidence.instances]


def _description(findings: Findings) -> str:
    if findings.status == "sure" and findings.explains_the_answer:
        return findings.coverage or f"Evidence for {findings.target}"
    prefix = {"sure": "", "unsure": "Unsure. ", "unreliable": "No reliable answer. "}[findings.status]
    return f"{prefix}{findings.question}? {findings.coverage or ''}"
