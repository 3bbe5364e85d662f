"""Taking each whole scan from the spool to the gateway, and its results to the archive."""

import math
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path

from whyserve.core.errors import TimedOutError, WhyserveError
from whyserve.pacs import metrics
from whyserve.pacs.assessment import Results, declined, results_of
from whyserve.pacs.completeness import missing_slices
from whyserve.pacs.filing import filed, report_in
from whyserve.pacs.history import Filed, History
from whyserve.pacs.migrations import name_results
from whyserve.pacs.outbox import Outbox
from whyserve.pacs.rules import RESULT_KINDS, Rule, Rules
from whyserve.pacs.scan import SpooledScan, digest
from whyserve.pacs.spool import Spool
from whyserve.serving.observability.logs import logger

_POLL_SECONDS, _LONGEST_PAUSE_SECONDS, _TIDY_SECONDS = 0.5, 60, 3600
_MOST_FAULTS = 5  # A scan that the gateway itself fails on is not tried for ever.
_NO_RULE = Rule(model="none")
_SMALL_BYTES, _BYTES_PER_FILE, _LANE_RATIO = 2**22, 2**18, 4


class Dispatcher:
    def __init__(self, spool: Spool, rules: Rules, url: str, ae_title: str) -> None:
        self._spool, self._rules, self._url, self._outbox = spool, rules, url, Outbox(rules, ae_title)
        self._failures: Counter[Path] = Counter()
        self._faults: dict[Path, Counter[str]] = {}  # by model
        self._not_before: dict[Path, float] = {}
        self._lanes: dict[int, threading.Thread] = {}
        self._lane_of: dict[Path, int] = {}

    def run(self, stopping: threading.Event) -> None:
        tidy_at = 0.0
        while not stopping.wait(_POLL_SECONDS):
            if time.monotonic() >= tidy_at:
                self._spool.forget_old()
                tidy_at = time.monotonic() + _TIDY_SECONDS
            self.step()

    def step(self) -> None:
        """Give each idle lane the scans of its size that are due. A scan waits for its own earlier copies."""
        self._lanes = {lane: thread for lane, thread in self._lanes.items() if thread.is_alive()}
        due, first = defaultdict(list), dict[str, SpooledScan]()
        for job in self._spool.jobs(self._rules.quiet_seconds, self._rules.incomplete_seconds, self._need_not_wait):
            first.setdefault(job.scan, job)
        known = self._lane_of
        self._lane_of = {job.folder: known[job.folder] if job.folder in known else _lane(job) for job in first.values()}
        for folder, lane in self._lane_of.items():
            if lane not in self._lanes and time.monotonic() >= self._not_before.get(folder, 0):
                due[lane].append(folder)
        for lane, folders in due.items():
            # A daemon, since the spool makes it safe to stop at any moment.
            self._lanes[lane] = threading.Thread(target=self._attempt_each, args=[folders], daemon=True)
            self._lanes[lane].start()

    def _attempt_each(self, folders: list[Path]) -> None:
        for folder in folders:
            self._attempt(SpooledScan(folder))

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

    def _attempt(self, job: SpooledScan) -> None:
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
                    self._spool.require_room_for_results()
                    files, basis = self._results(job, rule, model, shortfall)
                    contents = digest(*sorted(job.instances), job.patient, basis)
                    self._spool.keep_results(job, model, filed(files, contents, earlier.reports))
                peer, was_assessed = "destination", len(job.results(model)) == len(RESULT_KINDS)
                # If the archive lacks an object, the scan is assessed anew when it comes again.
                is_filed = self._outbox.send(job, model) and was_assessed
                outcome = "assessed" if was_assessed else "not_assessed"
                self._remember(job, model, history, is_filed, was_assessed or bool(shortfall))
            self._spool.mark_done(job, model)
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

    def _remember(self, job: SpooledScan, model: str, history: History, is_filed: bool, are_its_own: bool) -> None:
        report = report_in([path.read_bytes() for path in job.results(model)])
        before = [each for each in history.models.get(model, Filed()).reports if each.instance != report.instance]
        assessed = set(job.instances) if is_filed else set()
        history.models[model] = Filed(reports=[*before, report], assessed=assessed, patient=job.patient)
        if are_its_own:  # A series that the gateway refused may come again without its bad file.
            history.seen |= job.instances
        self._spool.remember(job.scan, history)

    def _pause(self, folder: Path) -> None:
        self._not_before[folder] = time.monotonic() + min(2 ** min(self._failures[folder], 16), _LONGEST_PAUSE_SECONDS)
        self._failures[folder] += 1

    def _log_failure(self, folder: Path, peer: str, error: Exception) -> None:
        metrics.RETRIES.labels(peer).inc()
        known = isinstance(error, WhyserveError)
        fields = {"peer": peer, "attempts": self._failures[folder] + 1, **({"cause": str(error)} if known else {})}
        logger.warning("will retry", exc_info=not known, extra={"fields": fields})


def _lane(job: SpooledScan) -> int:
    """Each lane has a thread, and takes scans four times as large as the last does. So a scan never waits for a far
    larger one, and all lanes together hold little more than the largest."""
    try:
        size = sum(path.stat().st_size + _BYTES_PER_FILE for path in job.files)
    except OSError:  # The attempt will meet the same fault, and log it.
        return 0
    return math.ceil(math.log(max(1, size / _SMALL_BYTES), _LANE_RATIO))
