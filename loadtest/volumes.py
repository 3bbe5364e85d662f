"""Volumes made of 2-D scans, for the load test and the benchmarks."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image
from pydicom import Dataset, uid

from whyserve.core.types import Pixels


def frames_of(images: Sequence[bytes], width: int, height: int) -> list[Pixels]:
    return [np.asarray(Image.open(io.BytesIO(each)).convert("L").resize((width, height))) for each in images]


def dicom_of(frames: Sequence[Pixels]) -> bytes:
    """Uncompressed."""
    dataset = Dataset()
    dataset.SOPClassUID = uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = uid.generate_uid(), uid.generate_uid()
    dataset.set_pixel_data(np.stack(frames) if len(frames) > 1 else frames[0], "MONOCHROME2", 8)
    dataset.save_as(stream := io.BytesIO(), enforce_file_format=True)
    return stream.getvalue()
