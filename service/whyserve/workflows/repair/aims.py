"""`Aims`: what a repair is to make useless, from an audit's findings, from a search of its own, or from a column."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whyserve.core.errors import ConfigurationError, DataError, quoted
from whyserve.core.types import Indices, Progress, as_floats
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.metadata import columns_with_few_levels, levels, named_column
from whyserve.model.classifier import Classifier, in_batches
from whyserve.model.tasks import classification_of
from whyserve.workflows.audit.report import AuditReport, Finding
from whyserve.workflows.shortcuts.effects import find_confounds, observed_findings, tried_findings
from whyserve.workflows.shortcuts.search import as_input, as_picture, find_shortcuts, searched_count
from whyserve.workflows.shortcuts.shortcut import Shortcut


class Aims(NamedTuple):
    shortcuts: list[Shortcut]  # to give to every class
    columns: list[str]  # to balance the classes within
    searched: Indices  # the rows in which the shortcuts were found

    def cells(self, data: Dataset) -> Indices:
        """[N]: each scan's combination of a class and the columns' levels."""
        keys = [data.strata, *(levels(data.metadata[name]).codes for name in self.columns)]
        return np.unique(keys, axis=1, return_inverse=True)[1].ravel()

    def with_donors_in(self, is_allowed: np.ndarray) -> "Aims":
        """So that no pixel of a held-out patient is trained on, and the proof uses marks that training has not seen."""
        return self._replace(shortcuts=[each.from_donors(is_allowed[self.searched]) for each in self.shortcuts])


def chosen_findings(report: AuditReport, numbers: Sequence[int]) -> list[Finding]:
    """All, if no numbers are given."""
    if wrong := [number for number in numbers if not 1 <= number <= len(report.findings)]:
        has = f"Its findings are numbered from 1 to {len(report.findings)}" if report.findings else "It has none"
        raise ConfigurationError(f"The audit has no finding {wrong[0]}. {has}.")
    return [each for each in report.findings if not numbers or each.number in numbers]


def choose_aims(
    classifier: Classifier,
    data: Dataset,
    report: AuditReport | None,
    numbers: Sequence[int],
    by: Sequence[str],
    progress: Progress,
) -> Aims:
    """An audit holds no pixels, so its shortcuts are found again, in the same sample if the data is the same."""
    steps, findings = classifier.bundle.manifest.input, chosen_findings(report, numbers) if report else []
    columns = [*by, *(each.column for each in findings if each.column and each.kind == "metadata")]
    columns = list(dict.fromkeys(named_column(data, name)[0] for name in columns))
    count, seed = (min(report.images, searched_count(steps)), report.seed) if report else (searched_count(steps), 0)
    sample = data.select(rows := data.balanced_rows(count, seed))
    if not report and not by:
        return Aims(*_own_findings(classifier, sample, progress), rows)
    wanted = [each for each in findings if each.kind != "metadata"]
    found = find_shortcuts(sample, steps, progress) if wanted else []
    by_name = {(each.kind, data.classes[each.label]): each for each in found}
    if missing := [each for each in wanted if (each.kind, each.label) not in by_name]:
        raise DataError(
            f"These scans do not show finding {missing[0].number}, the {missing[0].kind} that speaks for "
            f"{quoted(missing[0].label)}. A repair learns it from scans that have it, so give the audited data."
        )
    return Aims([by_name[each.kind, each.label] for each in wanted], columns, rows)


def _own_findings(classifier: Classifier, data: Dataset, progress: Progress) -> tuple[list[Shortcut], list[str]]:
    """What an audit of these scans would find."""
    steps, task = classifier.bundle.manifest.input, classification_of(classifier.bundle.manifest)
    shortcuts = find_shortcuts(data, steps, progress)
    called = task.called(in_batches(classifier.logits, data.images, progress))

    def answers(shortcut: Shortcut, rows: Indices) -> np.ndarray:
        given = [as_input(steps, shortcut.tried_on(as_picture(steps, data.images[row]), row)) for row in rows.tolist()]
        return task.called(in_batches(classifier.logits, as_floats(np.array(given)), progress, "Trying a shortcut"))

    found = [each.shortcut for each in tried_findings(shortcuts, data, called, answers) if each.effect.is_finding]
    confounds = observed_findings(find_confounds(data, columns_with_few_levels(data)), found, data, called)
    return found, list(dict.fromkeys(confound.column for confound, _ in confounds))
