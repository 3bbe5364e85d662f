"""Taking each whole scan from the spool to the gateway, and its results to the archive."""

import threading
import time
from collections import Counter
from pathlib import Path

from whyserve.core.errors import TimedOutError, WhyserveError
from whyserve.pacs import metrics
from whyserve.pacs.assessment import Results, declined, results_of
from whyserve.pacs.completeness import missing_slices
from whyserve.pacs.delivery import deliver
from whyserve.pacs.filing import filed, report_in
from whyserve.pacs.history import Filed, History
from whyserve.pacs.migrations import name_results
from whyserve.pacs.rules import RESULT_KINDS, Rule, Rules
from whyserve.pacs.scan import SpooledScan, digest
from whyserve.pacs.spool import Spool
from whyserve.serving.observability.logs import logger

_POLL_SECONDS, _LONGEST_PAUSE_SECONDS, _TIDY_SECONDS = 0.5, 60, 3600
_MOST_FAULTS = 5  # A scan that the gateway itself fails on is not tried for ever.
_NO_RULE = Rule(model="none")


class Dispatcher:
    def __init__(self, spool: Spool, rules: Rules, url: str, ae_title: str) -> None:
        self._spool, self._rules, self._url, self._ae_title = spool, rules, url, ae_title
        self._failures: Counter[Path] = Counter()
        self._faults: dict[Path, Counter[str]] = {}  # by model
        self._not_before: dict[Path, float] = {}

    def run(self, stopping: threading.Event) -> None:
        tidy_at = 0.0
        while not stopping.wait(_POLL_SECONDS):
            if time.monotonic() >= tidy_at:
                self._spool.forget_old()
                tidy_at = time.monotonic() + _TIDY_SECONDS
            self.step()

    def step(self) -> None:
        """One attempt at each scan that is due. One that fails holds up no other, but for later copies of itself."""
        held: set[str] = set()
        for job in self._spool.jobs(self._rules.quiet_seconds, self._rules.incomplete_seconds, self._need_not_wait):
            if job.scan in held or time.monotonic() < self._not_before.get(job.folder, 0) or not self._attempt(job):
                held.add(job.scan)

    def _need_not_wait(self, job: SpooledScan) -> bool:
        """Whether a scan is whole, or only repeats what has been assessed."""
        if not job.files:
            return False
        try:
            rule, history = self._context(job)
            repeats = (history.models.get(model, Filed()).covers(job.instances, job.patient) for model in rule.models)
            return all(repeats) or not self._shortfall(job, rule, history)
        except Exception:  # The attempt will meet the same fault, and log it.
            return True

    def _context(self, job: SpooledScan) -> tuple[Rule, History]:
        rule = self._rules.choose(job.headers[0]) or _NO_RULE
        return rule, self._spool.history(job.scan, rule.models[0])

    def _shortfall(self, job: SpooledScan, rule: Rule, history: History) -> str | None:
        """Why these instances are not the whole scan."""
        if job.is_one_file:
            return None
        if job.refused:
            return f"The node had to refuse {job.refused} of its images, as unreadable or for lack of room."
        if job.was_cut_off:
            return "The transfer broke off, and the rest of the series never came."
        if history.has_more_than(job.instances):
            return "These images came after other parts of their series, and without them."
        if len({str(header.get("PatientID")) for header in job.headers}) > 1:
            return "Its images name different patients."
        return missing_slices(job.headers, rule.numbered_from_one)

    def _attempt(self, job: SpooledScan) -> bool:
        """A model that fails holds up none of the rule's others."""
        folder = job.folder
        try:
            if job.files:  # If not, every instance was refused.
                rule, history = self._context(job)
                filed_now = [self._file(job, rule, model, history) for model in rule.models]
                if not all(filed_now):
                    return self._pause(folder)
            self._spool.finish(job)
        except Exception as error:
            self._log_failure(folder, "gateway", error)
            return self._pause(folder)
        for record in (self._failures, self._faults, self._not_before):
            record.pop(folder, None)
        return True

    def _file(self, job: SpooledScan, rule: Rule, model: str, history: History) -> bool:
        """Make and deliver one model's results, unless the archive has them."""
        if job.is_done(model):
            return True
        peer, earlier = "gateway", history.models.get(model, Filed())
        try:
            if earlier.covers(job.instances, job.patient):
                outcome = "repeated"
            else:
                if not (shortfall := self._shortfall(job, rule, history)) and model == rule.models[0]:
                    name_results(job.folder, job.results_folder(model))
                if not job.results(model):
                    files, basis = self._results(job, rule, model, shortfall)
                    job.keep(model, filed(files, digest(*sorted(job.instances), job.patient, basis), earlier.reports))
                peer, made = "destination", dict(zip(RESULT_KINDS, job.results(model), strict=False))
                wanted = [made[kind] for kind in self._rules.destination.results if kind in made]
                deliver(wanted or [made["report"]], self._rules, self._ae_title)
                outcome = "assessed" if "segmentation" in made else "not_assessed"
                self._remember(job, model, history, outcome == "assessed", bool(shortfall))
            job.mark_done(model)
        except Exception as error:
            self._faults.setdefault(job.folder, Counter())[model] += type(error) in (WhyserveError, TimedOutError)
            self._log_failure(job.folder, peer, error)
            return False
        metrics.SCANS.labels(outcome).inc()
        logger.info("scan", extra={"fields": {"outcome": outcome}})
        return True

    def _results(self, job: SpooledScan, rule: Rule, model: str, shortfall: str | None) -> Results:
        if rule is _NO_RULE:
            return declined(job, model, "The rules have changed, and none now picks a model for this scan.")
        if shortfall:
            return declined(job, model, f"{shortfall} Send the whole series again.")
        if self._faults.get(job.folder, Counter())[model] >= _MOST_FAULTS:
            return declined(job, model, f"The service failed on this scan {_MOST_FAULTS} times.")
        return results_of(job, model, rule.options, self._url)

    def _remember(self, job: SpooledScan, model: str, history: History, was_assessed: bool, was_partial: bool) -> None:
        report = report_in([path.read_bytes() for path in job.results(model)])
        before = [each for each in history.models.get(model, Filed()).reports if each.instance != report.instance]
        assessed = set(job.instances) if was_assessed else set()
        history.models[model] = Filed(reports=[*before, report], assessed=assessed, patient=job.patient)
        if was_assessed or was_partial:  # A series that the gateway refused may come again without its bad file.
            history.seen |= job.instances
        self._spool.remember(job.scan, history)

    def _pause(self, folder: Path) -> bool:
        self._not_before[folder] = time.monotonic() + min(2 ** min(self._failures[folder], 16), _LONGEST_PAUSE_SECONDS)
        self._failures[folder] += 1
        return False

    def _log_failure(self, folder: Path, peer: str, error: Exception) -> None:
        metrics.RETRIES.labels(peer).inc()
        known = isinstance(error, WhyserveError)
        fields = {"peer": peer, "attempts": self._failures[folder] + 1, **({"cause": str(error)} if known else {})}
        logger.warning("will retry", exc_info=not known, extra={"fields": fields})
