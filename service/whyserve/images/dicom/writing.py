"""A scan's DICOM results, as files that refer to it and to each other."""

import io
import math

import numpy as np
from pydicom import Dataset

from whyserve.core.types import Pixels
from whyserve.images.dicom.capture import capture
from whyserve.images.dicom.derived import Evidence, SourceImage
from whyserve.images.dicom.layout import is_identified
from whyserve.images.dicom.messages import Findings
from whyserve.images.dicom.segmentation import segmentation
from whyserve.images.dicom.structured_report import structured_report


def write_results(
    pixels: Pixels, header: Dataset | None, frame: int, findings: Findings, masks: list[bytes] | None
) -> list[bytes]:
    """The capture; with `masks`, also the report; and if there are any, the segmentation."""
    source = None if header is None else SourceImage(header, frame)
    objects: list[Dataset] = [image := capture(pixels, source, findings)]
    if masks is not None:
        # A scan that cannot be referred to lies in the capture's top left corner.
        source = source if source and is_identified(source.header) else SourceImage(image, 0)
        rows, columns = source.header.Rows, source.header.Columns
        packed = (np.frombuffer(mask, np.uint8).reshape(len(pixels), -1)[:rows] for mask in masks)
        regions = np.array([np.unpackbits(each, axis=1, count=columns)[None] for each in packed], np.uint8)
        objects += _report_and_evidence(Evidence([source], 0, regions), findings)
    return [_file(each) for each in objects]


def write_volume_results(
    pixels: Pixels, slices: list[tuple[Dataset, int]], key: int, findings: Findings, masks: list[bytes]
) -> list[bytes]:
    """All three, for a volume of these frames."""
    sources = [SourceImage(*each) for each in slices]
    shape = (len(sources), sources[0].header.Rows, sources[0].header.Columns)
    packed = np.array([np.frombuffer(each, np.uint8) for each in masks])
    regions = np.unpackbits(packed, axis=1, count=math.prod(shape)).reshape(-1, *shape)
    others = _report_and_evidence(Evidence(sources, key, regions), findings)
    return [_file(each) for each in (capture(pixels, sources[key], findings), *others)]


def _report_and_evidence(evidence: Evidence, findings: Findings) -> list[Dataset]:
    segmented = segmentation(evidence, findings) if len(evidence.masks) else None
    return [structured_report(evidence, findings, segmented), *([segmented] if segmented else [])]


def _file(dataset: Dataset) -> bytes:
    stream = io.BytesIO()
    dataset.save_as(stream, enforce_file_format=True)
    return stream.getvalue()
