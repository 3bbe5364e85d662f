"""Sending one model's results until the archive has each, or has shown that it will never take it."""

import time
from collections import Counter
from pathlib import Path

from whyserve.core.errors import UnavailableError
from whyserve.pacs import metrics
from whyserve.pacs.delivery import Refusal, deliver
from whyserve.pacs.rules import RESULT_KINDS, ResultKind, Rules
from whyserve.pacs.scan import SpooledScan
from whyserve.serving.observability.logs import logger

_MOST_REFUSALS, _PASSING_SECONDS = 3, 3600


class Outbox:
    def __init__(self, rules: Rules, ae_title: str) -> None:
        self._rules, self._ae_title = rules, ae_title
        self._refusals: Counter[Path] = Counter()

    def send(self, job: SpooledScan, model: str) -> bool:
        """Returns whether the archive has taken all. Raises while an object is worth another attempt.

        An object is given up only once the archive has stored another of its set, so no scan is left with no result.
        """
        made = dict(zip(RESULT_KINDS, job.results(model), strict=False))
        wanted = [kind for kind in made if kind in self._rules.destination.results] or ["report"]
        unsent = [kind for kind in wanted if not job.sent_marker(model, kind).exists()]
        refused: dict[ResultKind, Refusal] = {}
        outcomes = deliver([made[kind] for kind in unsent], self._rules, self._ae_title) if unsent else ()
        for kind, refusal in zip(unsent, outcomes, strict=True):
            if refusal:
                refused[kind] = refusal
            else:
                job.sent_marker(model, kind).touch()
        if not refused:
            self._refusals.pop(job.results_folder(model), None)
            return True
        what = "; ".join(f"the {kind} ({refusal.reason})" for kind, refusal in refused.items())
        cause = f"The destination refuses {what}. Let it store that, or leave it out of destination.results."
        if not self._is_hopeless(job, model, [kind for kind in wanted if kind not in refused], list(refused.values())):
            raise UnavailableError(cause)
        del self._refusals[job.results_folder(model)]
        for kind in refused:
            metrics.REFUSED_RESULTS.labels(kind).inc()
        logger.error("result given up", extra={"fields": {"cause": f"{cause} Then send the scan again."}})
        return False

    def _is_hopeless(self, job: SpooledScan, model: str, stored: list[str], refusals: list[Refusal]) -> bool:
        if not stored:
            return False
        self._refusals[folder := job.results_folder(model)] += 1
        waited = time.time() - max(job.sent_marker(model, kind).stat().st_mtime for kind in stored)
        may_pass = waited < _PASSING_SECONDS and any(each.may_pass for each in refusals)
        return self._refusals[folder] >= _MOST_REFUSALS and not may_pass
