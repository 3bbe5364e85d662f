"""A result as a DICOM Structured Report, by template TID 1500."""

from collections.abc import Iterator

from highdicom import sr
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes

from whyserve.imaging.dicom.derived import Source, code, new_series, new_uid, text
from whyserve.imaging.dicom.messages import MANUFACTURER, Findings
from whyserve.schema.results import NOTICE

_LONGEST_TEXT = 4096


def structured_report(source: Source, findings: Findings, evidence: Dataset | None) -> Dataset:
    """One group for the answer, and one for each segment of the evidence."""
    device = sr.DeviceObserverIdentifyingAttributes(
        uid.generate_uid(entropy_srcs=[findings.model, findings.version]), MANUFACTURER, MANUFACTURER, findings.model
    )
    report = sr.MeasurementReport(
        observation_context=sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DCM.Device, device)),
        procedure_reported=sr.CodedConcept("363679005", "SCT", "Imaging procedure"),
        imaging_measurements=[_answer(source, findings), *(_regions(source, findings, evidence) if evidence else ())],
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


def _answer(source: Source, findings: Findings) -> sr.MeasurementsAndQualitativeEvaluations:
    header = source.header
    numbers = [
        *((f"Probability of {label}", value) for label, value in findings.probabilities.items()),
        *((f"Contribution of {name}", value) for name, value in findings.concepts),
    ]
    group = sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(new_uid(), "Answer"),
        algorithm_id=sr.AlgorithmIdentification(findings.model, findings.version),
        measurements=[_measurement(*each) for each in numbers] or None,
        qualitative_evaluations=[
            *(sr.QualitativeEvaluation(code("Classification"), code(label)) for label in findings.labels),
            sr.QualitativeEvaluation(code("Status"), code("Assessed" if findings.labels else "Not assessed")),
        ],
        finding_type=code(findings.labels[0]) if findings.labels else None,
        source_images=[
            sr.SourceImageForMeasurementGroup(header.SOPClassUID, header.SOPInstanceUID, source.frame_numbers)
        ],
    )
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


def _regions(
    source: Source, findings: Findings, evidence: Dataset
) -> Iterator[sr.PlanarROIMeasurementsAndQualitativeEvaluations]:
    for number, segment in enumerate(findings.segments, 1):
        image = sr.SourceImageForSegmentation(
            source.header.SOPClassUID, source.header.SOPInstanceUID, source.frame_numbers
        )
        share = segment.contribution
        yield sr.PlanarROIMeasurementsAndQualitativeEvaluations(
            tracking_identifier=sr.TrackingIdentifier(new_uid(), text(segment.label, _LONGEST_TEXT)),
            referenced_segment=sr.ReferencedSegmentationFrame(
                evidence.SOPClassUID, evidence.SOPInstanceUID, number, number, image
            ),
            finding_type=code(segment.label),
            measurements=None if share is None else [_measurement(f"Contribution to {findings.target}", share)],
        )


def _measurement(name: str, value: float) -> sr.Measurement:
    return sr.Measurement(code(name), round(value, 6), codes.UCUM.NoUnits)
