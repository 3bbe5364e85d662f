"""A set of results' place in the archive: UIDs that follow from what it says, and the reports that it replaces."""

import io
import uuid
from collections.abc import Sequence
from datetime import datetime

import numpy as np
from PIL import Image
from pydicom import Dataset, dcmread, uid

from whyserve.pacs.history import Report
from whyserve.pacs.scan import digest
from whyserve.render.figures.annotated import with_notice

_REPORT = 1  # its place in a set, after the capture


def filed(files: list[bytes], contents: str, earlier: Sequence[Report]) -> list[bytes]:
    """`contents` stands for all that the results depend on: instances, patient, model, options and outcome.

    The same contents give the same UIDs, so an archive keeps one set even if the spool has been lost.
    """
    if earlier and earlier[-1].instance == _uid(contents, earlier[:-1], _REPORT, "SOPInstanceUID"):
        earlier = earlier[:-1]  # This is the last set once more, and not its replacement.
    results = [dcmread(io.BytesIO(data)) for data in files]
    renamed = {
        result[keyword].value: _uid(contents, earlier, number, keyword)
        for number, result in enumerate(results)
        for keyword in ("SeriesInstanceUID", "SOPInstanceUID")
    }
    if earlier:
        _name_predecessors(results, earlier)
    written = []
    for result in results:
        for element in (*result.file_meta, *result.iterall()):
            if element.VR == "UI" and element.VM == 1:
                element.value = renamed.get(element.value, element.value)
        result.save_as(stream := io.BytesIO(), enforce_file_format=True)
        written.append(stream.getvalue())
    return written


def report_in(files: Sequence[bytes]) -> Report:
    report = dcmread(io.BytesIO(files[_REPORT]))
    made = datetime.strptime(report.ContentDate + report.ContentTime[:6], "%Y%m%d%H%M%S")
    return Report(series=report.SeriesInstanceUID, instance=report.SOPInstanceUID, made=made)


def _uid(contents: str, earlier: Sequence[Report], number: int, keyword: str) -> str:
    name = digest(contents, *(each.instance for each in earlier), str(number), keyword)
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, name).int}"


def _name_predecessors(results: Sequence[Dataset], earlier: Sequence[Report]) -> None:
    """Name the results that these replace: in the Predecessor Documents Sequence, and in words."""
    from highdicom import sr  # Few sets need it, and it is slow to import.

    from whyserve.images.dicom.derived import code

    capture, report, *evidence = results
    times = ", ".join(f"{each.made:%Y-%m-%d %H:%M}" for each in earlier[-3:])
    notice = f"This replaces the model's earlier result{'s' * (len(earlier) > 1)} for this scan, of {times}."
    report.PredecessorDocumentsSequence = [study := Dataset()]
    study.StudyInstanceUID, study.ReferencedSeriesSequence = report.StudyInstanceUID, list(map(_reference, earlier))
    answer = report.ContentSequence[-1].ContentSequence[0]
    answer.ContentSequence.append(sr.TextContentItem(code("Replaces"), notice, "CONTAINS"))
    image = with_notice(Image.fromarray(capture.pixel_array), notice)
    capture.Rows, capture.PixelData = image.height, np.asarray(image).tobytes()
    for each in (capture, *evidence):
        each.ImageComments = notice


def _reference(report: Report) -> Dataset:
    series, instance = Dataset(), Dataset()
    instance.ReferencedSOPClassUID, instance.ReferencedSOPInstanceUID = uid.ComprehensiveSRStorage, report.instance
    series.SeriesInstanceUID, series.ReferencedSOPSequence = report.series, [instance]
    return series
