"""A result as a DICOM Structured Report, by template TID 1500."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from highdicom import sr
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes

from whyserve.core.results import NOTICE
from whyserve.core.types import Floats, Pixels
from whyserve.images.dicom.derived import Evidence, code, new_series, new_uid, text
from whyserve.images.dicom.messages import MANUFACTURER, Findings

_LONGEST_TEXT = 4096


def structured_report(evidence: Evidence, findings: Findings, segmented: Dataset | None) -> Dataset:
    """A group for the answer, one for the reasons of any other class, and two for each segment of the evidence."""
    device = sr.DeviceObserverIdentifyingAttributes(
        uid.generate_uid(entropy_srcs=[findings.model, findings.version]), MANUFACTURER, MANUFACTURER, findings.model
    )
    groups = [_answer(evidence, findings), *_other_reasons(evidence, findings)]
    groups += _regions(evidence, findings, segmented) if segmented else ()
    report = sr.MeasurementReport(
        observation_context=sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DCM.Device, device)),
        procedure_reported=sr.CodedConcept("363679005", "SCT", "Imaging procedure"),
        imaging_measurements=groups,
        title=codes.DCM.ImagingMeasurementReport,
    )
    result = sr.ComprehensiveSR(
        evidence=[*(each.stand_in() for each in evidence.instances), *([segmented] if segmented else [])],
        content=report,
        is_complete=True,
        **new_series(1, "report", findings),
    )
    evidence.sources[evidence.key].adopt(result, evidence.instances)
    return result


def _answer(evidence: Evidence, findings: Findings) -> sr.MeasurementsAndQualitativeEvaluations:
    numbers = [(f"Probability of {label}", value) for label, value in findings.probabilities.items()]
    for name, value in findings.values.items():
        ends = zip(("Lower", "Upper"), findings.intervals.get(name, ()), strict=False)
        numbers += [(name, value), *((f"{end} end of the 90% interval of {name}", at) for end, at in ends)]
    if findings.explains_the_answer:
        numbers += [(f"Contribution of {name}", value) for name, value in _reasons(findings)]
    else:  # The evidence is another class's, so the answer's box is the whole frame.
        evidence = evidence._replace(masks=np.zeros_like(evidence.masks[:1]))
    evaluations = [
        *(sr.QualitativeEvaluation(code("Classification"), code(label)) for label in findings.labels),
        sr.QualitativeEvaluation(code("Status"), code(findings.status_text)),
    ]
    group = _group("Answer", evidence, findings, next(iter(findings.labels), None), numbers, evaluations)
    texts = [
        ("Summary", findings.summary),
        ("Frames", findings.coverage),
        *(("Warning", each) for each in findings.warnings),
        ("Notice", NOTICE),
    ]
    for name, words in texts:
        if words:
            group[0].ContentSequence.append(sr.TextContentItem(code(name), text(words, _LONGEST_TEXT), "CONTAINS"))
    return group


def _reasons(findings: Findings) -> list[tuple[str, float]]:
    return [*findings.concepts, *((f"the sequence {name}", value) for name, value in findings.sequences.items())]


def _other_reasons(evidence: Evidence, findings: Findings) -> Iterator[Any]:
    """The contributions to a class that the answer does not lead with. They must not stand under it."""
    if (reasons := _reasons(findings)) and not findings.explains_the_answer:
        numbers = [(f"Contribution to {findings.target} of {name}", value) for name, value in reasons]
        finding = findings.target if findings.target in findings.labels else None
        yield _group(str(findings.question), evidence, findings, finding, numbers)


def _group(
    title: str,
    evidence: Evidence,
    findings: Findings,
    finding: str | None,
    numbers: list[tuple[str, float]],
    evaluations: list[sr.QualitativeEvaluation] | None = None,
) -> sr.MeasurementsAndQualitativeEvaluations:
    """A group of measurements, the first of which has a box around all the masks."""
    masks = evidence.masks
    around_all = [sr.CoordinatesForMeasurement(*_box(evidence, masks.max(0)))] if len(masks) else []
    return sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(new_uid(), text(title, _LONGEST_TEXT)),
        algorithm_id=sr.AlgorithmIdentification(findings.model, findings.version),
        measurements=[_measurement(*each, () if at else around_all) for at, each in enumerate(numbers)] or None,
        qualitative_evaluations=evaluations,
        finding_type=_coded_finding(findings, finding),
        source_images=[sr.SourceImageForMeasurementGroup(*each) for each in _references(evidence)],
    )


def _references(evidence: Evidence) -> list[tuple[str, str, list[int] | None]]:
    """Each instance's class, its UID, and those of its frames that were explained."""
    frames: dict[tuple[str, str], list[int]] = defaultdict(list)
    for source in evidence.sources:
        frames[source.header.SOPClassUID, source.header.SOPInstanceUID] += source.frame_numbers or []
    return [(*instance, numbers or None) for instance, numbers in frames.items()]


def _coded_finding(findings: Findings, name: str | None) -> sr.CodedConcept | None:
    """Programs take a Finding as a fact, so only a sure answer has any."""
    return code(name) if name is not None and findings.status == "sure" else None


def _regions(evidence: Evidence, findings: Findings, segmented: Dataset) -> Iterator[Any]:
    """Two groups that track each region: its segment, and a box around it.

    The first is volumetric, since a planar one must name a frame beside the segment, which dciodvfy calls an error.
    """
    for number, (segment, mask) in enumerate(zip(findings.segments, evidence.masks, strict=True), 1):
        images = [sr.SourceImageForSegmentation(*each) for each in _references(evidence)]
        tracking, share = sr.TrackingIdentifier(new_uid(), text(segment.label, _LONGEST_TEXT)), segment.contribution
        yield sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
            tracking_identifier=tracking,
            referenced_segment=sr.ReferencedSegment(
                segmented.SOPClassUID, segmented.SOPInstanceUID, number, source_images=images
            ),
            finding_type=_coded_finding(findings, segment.label),
            measurements=None if share is None else [_measurement(f"Contribution to {findings.target}", share)],
        )
        yield sr.PlanarROIMeasurementsAndQualitativeEvaluations(tracking, sr.ImageRegion(*_box(evidence, mask)))


def _box(evidence: Evidence, masks: Pixels) -> tuple[str, Floats, sr.SourceImageForRegion]:
    """OHIF shows nothing of a report unless all that it tracks has coordinates. An empty mask gives the whole frame.

    In a volume, the box lies on the key frame if the mask reaches that, and else where the mask is largest.
    """
    areas = masks.sum((1, 2))
    at = evidence.key if areas[evidence.key] or not areas.any() else int(areas.argmax())
    source, mask = evidence.sources[at], masks[at]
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
