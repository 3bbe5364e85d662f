"""A spooled scan's results: the gateway's, or a statement that it was not assessed."""

import json
from typing import Any, NamedTuple

from whyserve.api.remote import RemoteModel, as_text
from whyserve.core.errors import (
    ABOUT_THE_IMAGE,
    BadOptionError,
    ConfigurationError,
    TooCostlyError,
    UnavailableError,
    UnknownModelError,
)
from whyserve.core.options import PredictOptions
from whyserve.core.verdict import NO_BASIS
from whyserve.images.dicom import calls
from whyserve.images.dicom.messages import Findings
from whyserve.images.volumes.members import Series
from whyserve.pacs.rules import Rules
from whyserve.pacs.scan import SpooledScan
from whyserve.render.figures.annotated import not_assessed
from whyserve.serving.observability.logs import logger


class Results(NamedTuple):
    files: list[bytes]
    basis: str  # what tells them from other results of the same instances


def check_gateway(rules: Rules, url: str) -> None:
    """Refuse a key or a model that the gateway does not know. If it is down, scans will wait for it."""
    try:
        for name in dict.fromkeys(model for rule in rules.rule for model in rule.models):
            RemoteModel(url, name)
    except UnknownModelError as error:
        raise ConfigurationError(f"A rule names a model that the gateway does not serve. {error}") from None
    except UnavailableError as error:
        logger.warning("the key and the rules' models are not checked", extra={"fields": {"cause": str(error)}})


def results_of(job: SpooledScan, name: str, given: dict[str, Any], url: str) -> Results:
    """Raises what a later attempt may get past: a gateway that is down, busy, or has not got the model yet."""
    model = RemoteModel(url, name)
    model.pin()
    files = job.files
    scan = files[0].read_bytes() if len(files) == 1 else Series(files, job.folder)
    options = {key: as_text(value) for key, value in given.items()} | {"frame": "all"}
    try:
        result = model.predict(
            scan, **{key: options[key] for key in options.keys() & PredictOptions.model_fields.keys() - {"include"}}
        )
        if result.verdict.status == "unreliable":
            reason = next(each.message for each in result.warnings if each.code in NO_BASIS)
            return declined(job, name, reason, result.model.version)
        basis = json.dumps([result.model.name, result.model.version, options], sort_keys=True)
        return Results(model.dicom_results(scan, **options), basis)
    except (*ABOUT_THE_IMAGE, TooCostlyError, BadOptionError) as error:
        return declined(job, name, str(error))


def declined(job: SpooledScan, model: str, reason: str, version: str = "unknown") -> Results:
    """A capture and a report, with no class."""
    findings = Findings(model=model, version=version, summary=f"Not assessed. {reason}", status="unreliable")
    files = calls.results(not_assessed(reason, model), job.files[0].read_bytes(), 0, findings, [])
    return Results(files, json.dumps([model, version, reason]))
