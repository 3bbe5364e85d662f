"""An audit from start to end."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from whyserve._version import __version__
from whyserve.core.errors import DataError
from whyserve.core.storage.atomic import replacing
from whyserve.core.storage.jobs import ResumableJobs
from whyserve.core.types import Progress, silent
from whyserve.datasets.dataset import Dataset
from whyserve.explain.description import ModelDescription
from whyserve.model.bundle.manifest import BloomFilter
from whyserve.model.bundle.membership import trained_share
from whyserve.model.tasks import Classification, task_of
from whyserve.workflows.audit.asking import Audited, Explains
from whyserve.workflows.audit.concept_survey import survey_concepts
from whyserve.workflows.audit.conclusions import conclude
from whyserve.workflows.audit.page import render
from whyserve.workflows.audit.report import JSON, PAGE, AuditReport
from whyserve.workflows.audit.survey import Survey
from whyserve.workflows.audit.trials import try_shortcuts
from whyserve.workflows.shortcuts.search import as_picture, find_shortcuts, searched_count


def check_auditable(model: ModelDescription) -> None:
    if not isinstance(task_of(model), Classification):
        raise DataError(f"An audit compares classes, and {model.name} gives values. `whyserve evaluate` measures it.")


def audit(
    model: Explains,
    description: ModelDescription,
    data: Dataset,
    out: Path,
    *,
    images: int = 1000,
    seed: int = 0,
    parallel: int = 1,
    training_images: BloomFilter | None = None,
    progress: Progress = silent,
    say: Callable[[str], None] = lambda _: None,
) -> AuditReport:
    """Write the page and its JSON to `out`. Until then, finished work is kept there to resume from."""
    check_auditable(description)
    notes = [f"Left out: {problem}" for problem in data.unreadable]
    if len(data) > images:
        notes.append(f"The images are a class-balanced sample of the {len(data)} given.")
    if len(np.unique(data.strata)) < 2:
        raise DataError("The data set has only one class. An audit compares classes, so it needs at least two.")
    data = data.in_classes(description.name, description.labels)
    share = trained_share(training_images, data.images, data.groups)
    data = data.select(data.balanced_rows(images, seed))
    digest = hashlib.sha256(f"{__version__} {description.version} {seed}".encode())
    digest.update(
        data.images[:].tobytes() + data.labels.tobytes() + (b"" if data.groups is None else data.groups.tobytes())
    )
    jobs = ResumableJobs(out / f".unfinished-{digest.hexdigest()[:16]}", parallel, progress)
    audited = Audited(model, description, steps := description.input.preprocessing())
    shortcuts = find_shortcuts(data.select(np.arange(len(data))[: searched_count(steps)]), steps, progress)
    data = replace(data, images=as_picture(steps, data.images[:]))
    seen = Survey(audited, data, seed).observe(jobs)
    read = survey_concepts(audited, data, jobs) if description.concepts else None
    traced = try_shortcuts(shortcuts, audited, data, seen, read, jobs)
    if jobs.reused:
        say(f"Resumed: {jobs.reused} results came from an earlier run.")
    report = conclude(seen, read, traced, data, description, seed, notes, share)
    page = render(report, seen, read, data, steps)
    for filename, text in ((JSON, report.model_dump_json(indent=2)), (PAGE, page)):
        with replacing(out / filename) as partial:
            partial.write_text(text, encoding="utf-8")
    jobs.discard()
    return report
