"""A result as a DICOM Structured Report, by template TID 1500."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from highdicom import sr
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes

from whyserve.core.results import NOTICE
from whyserve.core.types import Floats, Pixels
from whyserve.images.dicom.derived import SourceImage, code, new_series, new_uid, text
from whyserve.images.dicom.messages import MANUFACTURER, Findings

_LONGEST_TEXT = 4096


def structured_report(
    source: SourceImage, findings: Findings, evidence: Dataset | None, masks: list[Pixels]
) -> Dataset:
    """A group for the answer, one for the reasons of any other class, and two for each segment of the evidence."""
    device = sr.DeviceObserverIdentifyingAttributes(
        uid.generate_uid(entropy_srcs=[findings.model, findings.version]), MANUFACTURER, MANUFACTURER, findings.model
    )
    groups = [_answer(source, findings, masks), *_other_reasons(source, findings, masks)]
    groups += _regions(source, findings, evidence, masks) if evidence else ()
    report = sr.MeasurementReport(
        observation_context=sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DCM.Device, device)),
        procedure_reported=sr.CodedConcept("363679005", "SCT", "Imaging procedure"),
        imaging_measurements=groups,
        title=codes.DCM.ImagingMeasurementReport,
    )
    result = sr.ComprehensiveSR(
        evidence=[source.stand_in(), *([evidence] if evidence else [])],
        content=report,
        is_complete=True,
        **new_series(1, "report", findings),
    )
    source.adopt(result)
    return result


def _answer(source: SourceImage, findings: Findings, masks: list[Pixels]) -> sr.MeasurementsAndQualitativeEvaluations:
    numbers = [(f"Probability of {label}", value) for label, value in findings.probabilities.items()]
    if _explains_the_finding(findings):
        numbers += [(f"Contribution of {name}", value) for name, value in findings.concepts]
    else:  # The evidence is another class's, so the answer's box is the whole frame.
        masks = [np.zeros_like(mask) for mask in masks[:1]]
    evaluations = [
        *(sr.QualitativeEvaluation(code("Classification"), code(label)) for label in findings.labels),
        sr.QualitativeEvaluation(code("Status"), code(findings.status_text)),
    ]
    group = _group("Answer", source, findings, next(iter(findings.labels), None), numbers, masks, evaluations)
    texts = [
        ("Summary", findings.summary),
        ("Frames", findings.coverage),
        *(("Warning", each) for each in findings.warnings),
        ("Notice", NOTICE),
    ]
    for name, value in texts:
        if value:
            group[0].ContentSequence.append(sr.TextContentItem(code(name), text(value, _LONGEST_TEXT), "CONTAINS"))
    return group


def _explains_the_finding(findings: Findings) -> bool:
    return findings.labels[:1] == [findings.target]


def _other_reasons(source: SourceImage, findings: Findings, masks: list[Pixels]) -> Iterator[Any]:
    """The concepts' contributions to a class that the answer does not lead with. They must not stand under it."""
    if findings.concepts and not _explains_the_finding(findings):
        numbers = [(f"Contribution to {findings.target} of {name}", value) for name, value in findings.concepts]
        finding = findings.target if findings.target in findings.labels else None
        yield _group(str(findings.question), source, findings, finding, numbers, masks)


def _group(
    title: str,
    source: SourceImage,
    findings: Findings,
    finding: str | None,
    numbers: list[tuple[str, float]],
    masks: list[Pixels],
    evaluations: list[sr.QualitativeEvaluation] | None = None,
) -> sr.MeasurementsAndQualitativeEvaluations:
    """A group of measurements, the first of which has a box around all the masks."""
    header = source.header
    around_all = [sr.CoordinatesForMeasurement(*_box(source, np.max(masks, 0)))] if masks else []
    return sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(new_uid(), text(title, _LONGEST_TEXT)),
        algorithm_id=sr.AlgorithmIdentification(findings.model, findings.version),
        measurements=[_measurement(*each, () if at else around_all) for at, each in enumerate(numbers)] or None,
        qualitative_evaluations=evaluations,
        finding_type=_coded_finding(findings, finding),
        source_images=[
            sr.SourceImageForMeasurementGroup(header.SOPClassUID, header.SOPInstanceUID, source.frame_numbers)
        ],
    )


def _coded_finding(findings: Findings, name: str | None) -> sr.CodedConcept | None:
    """Programs take a Finding as a fact, so only a sure answer has any."""
    return code(name) if name is not None and findings.status == "sure" else None


def _regions(source: SourceImage, findings: Findings, evidence: Dataset, masks: list[Pixels]) -> Iterator[Any]:
    """Two groups that track each region: its segment, and a box around it.

    The first is volumetric, since a planar one must name a frame beside the segment, which dciodvfy calls an error.
    """
    header = source.header
    for number, (segment, mask) in enumerate(zip(findings.segments, masks, strict=True), 1):
        image = sr.SourceImageForSegmentation(header.SOPClassUID, header.SOPInstanceUID, source.frame_numbers)
        tracking, share = sr.TrackingIdentifier(new_uid(), text(segment.label, _LONGEST_TEXT)), segment.contribution
        yield sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
            tracking_identifier=tracking,
            referenced_segment=sr.ReferencedSegment(
                evidence.SOPClassUID, evidence.SOPInstanceUID, number, source_images=[image]
            ),
            finding_type=_coded_finding(findings, segment.label),
            measurements=None if share is None else [_measurement(f"Contribution to {findings.target}", share)],
        )
        yield sr.PlanarROIMeasurementsAndQualitativeEvaluations(tracking, sr.ImageRegion(*_box(source, mask)))


def _box(source: SourceImage, mask: Pixels) -> tuple[str, Floats, sr.SourceImageForRegion]:
    """OHIF shows nothing of a report unless all that it tracks has coordinates. An empty mask gives the whole frame."""
    (left, right), (top, bottom) = (np.flatnonzero(mask.any(axis) | ~mask.any())[[0, -1]] + [0, 1] for axis in (0, 1))
    corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom], [left, top]], float)
    # highdicom knows no retired class. `adopt` puts the real one in.
    kind = uid.SecondaryCaptureImageStorage
    if source.frame_numbers:
        kind = uid.MultiFrameTrueColorSecondaryCaptureImageStorage
    image = sr.SourceImageForRegion(kind, source.header.SOPInstanceUID, source.frame_numbers)
    return "POLYLINE", corners, image


def _measurement(name: str, value: float, boxes: Sequence[sr.CoordinatesForMeasurement] = ()) -> sr.Measurement:
    return sr.Measurement(code(name), round(value, 6), codes.UCUM.NoUnits, referenced_coordinates=boxes or None)
