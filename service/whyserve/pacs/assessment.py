"""A spooled scan's results: the gateway's, or a statement that it was not assessed."""

import io
import uuid
from typing import Any

from pydicom import dcmread

from whyserve.client import RemoteModel
from whyserve.errors import BadOptionError, MalformedInputError, NotAnImageError, TooCostlyError, TooLargeError
from whyserve.figures.annotated import not_assessed
from whyserve.imaging.dicom import calls
from whyserve.imaging.dicom.messages import Findings
from whyserve.imaging.volumes.members import zipped
from whyserve.pacs.rules import Rule
from whyserve.pacs.spool import Job, digest
from whyserve.schema.options import PredictOptions

_NO_BASIS = ("out_of_distribution", "blank_image")


def results_of(job: Job, rule: Rule, url: str) -> list[bytes]:
    """Raises what a later attempt may get past: a gateway that is down, busy, or has not got the model yet."""
    model = RemoteModel(url, rule.model)
    model.pin()
    files = job.files
    scan = files[0].read_bytes() if len(files) == 1 else zipped(job.folder, files)
    options = {name: _as_text(value) for name, value in rule.options.items()} | {"frame": "all"}
    try:
        result = model.predict(
            scan, **{name: options[name] for name in options.keys() & PredictOptions.model_fields.keys() - {"include"}}
        )
        if doubts := [each.message for each in result.warnings if each.code in _NO_BASIS]:
            return declined(job, rule.model, doubts[0], result.model.version)
        return _with_lasting_uids(model.dicom_results(scan, **options), job, "assessed")
    except (MalformedInputError, NotAnImageError, TooLargeError, TooCostlyError, BadOptionError) as error:
        return declined(job, rule.model, str(error))


def declined(job: Job, model: str, reason: str, version: str = "unknown") -> list[bytes]:
    """A capture and a report, with no class."""
    findings = Findings(model=model, version=version, summary=f"Not assessed. {reason}", labels=[])
    made = calls.results(not_assessed(reason, model), job.files[0].read_bytes(), 0, findings, [])
    return _with_lasting_uids(made, job, "not assessed")


def _as_text(value: Any) -> str:
    return ",".join(map(str, value)) or "none" if isinstance(value, list) else str(value)


def _with_lasting_uids(files: list[bytes], job: Job, outcome: str) -> list[bytes]:
    """The same instances give the same UIDs, so an archive keeps one set even if the spool has been lost."""
    results, instances = [dcmread(io.BytesIO(data)) for data in files], digest(*sorted(job.instances))
    renamed = {
        result[keyword].value: f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, f'{instances} {outcome} {number} {keyword}').int}"
        for number, result in enumerate(results)
        for keyword in ("SeriesInstanceUID", "SOPInstanceUID")
    }
    written = []
    for result in results:
        for element in (*result.file_meta, *result.iterall()):
            if element.VR == "UI" and element.VM == 1:
                element.value = renamed.get(element.value, element.value)
        result.save_as(stream := io.BytesIO(), enforce_file_format=True)
        written.append(stream.getvalue())
    return written
