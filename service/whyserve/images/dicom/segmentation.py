"""The regions of evidence on one frame, as a DICOM Segmentation."""

import numpy as np
from highdicom import AlgorithmIdentificationSequence, seg
from highdicom.color import CIELabColor
from pydicom import Dataset
from pydicom.sr.codedict import codes

from whyserve.core.types import Pixels
from whyserve.images.dicom.derived import SourceImage, code, new_series, text
from whyserve.images.dicom.messages import Findings


def segmentation(masks: list[Pixels], source: SourceImage, findings: Findings) -> Dataset:
    """An [H, W] mask of 0 and 1 for each of the findings' segments. Segment N is frame N."""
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
        source_images=[source.stand_in()],
        pixel_array=np.stack(masks, -1)[None],
        segmentation_type="BINARY",
        segment_descriptions=descriptions,
        device_serial_number=findings.version,
        content_label="EVIDENCE",
        content_description=text(_description(findings), 64),
        content_creator_name="whyserve^",
        omit_empty_frames=False,
        **new_series(2, "evidence", findings),
    )
    source.adopt(result)
    if "FrameOfReferenceUID" not in result:
        result.PatientOrientation = source.header.get("PatientOrientation") or []
    for keyword in ("LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod"):
        if source.header.get("LossyImageCompression") == "01" and source.header.get(keyword):
            result[keyword] = source.header[keyword]
    for groups in result.PerFrameFunctionalGroupsSequence if source.frame_numbers else ():
        groups.DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber = source.frame_numbers
    return result


def _description(findings: Findings) -> str:
    if findings.status == "sure" and findings.labels[:1] == [findings.target]:
        return findings.coverage or f"Evidence for {findings.target}"
    prefix = {"sure": "", "unsure": "Unsure. ", "unreliable": "No reliable answer. "}[findings.status]
    return f"{prefix}{findings.question}? {findings.coverage or ''}"
