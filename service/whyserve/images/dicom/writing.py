"""A scan's DICOM results, as files that refer to it and to each other."""

import io

import numpy as np
from pydicom import Dataset

from whyserve.core.types import Pixels
from whyserve.images.dicom.capture import capture
from whyserve.images.dicom.derived import SourceImage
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
        source = source if source and source.is_identified else SourceImage(image, 0)
        rows, columns = source.header.Rows, source.header.Columns
        packed = (np.frombuffer(mask, np.uint8).reshape(len(pixels), -1)[:rows] for mask in masks)
        regions = [np.unpackbits(each, axis=1, count=columns) for each in packed]
        evidence = segmentation(regions, source, findings) if regions else None
        objects += [structured_report(source, findings, evidence, regions), *([evidence] if evidence else [])]
    return [_file(each) for each in objects]


def _file(dataset: Dataset) -> bytes:
    stream = io.BytesIO()
    dataset.save_as(stream, enforce_file_format=True)
    return stream.getvalue()
