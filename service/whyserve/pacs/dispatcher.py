"""Taking each whole scan from the spool to the gateway, and its results to the archive."""

import threading
import time
from collections import Counter
from pathlib import Path

from whyserve.errors import TimedOutError, WhyserveError
from whyserve.imaging.dicom.parsing import read_header
from whyserve.pacs import metrics
from whyserve.pacs.assessment import declined, results_of
from whyserve.pacs.delivery import deliver
from whyserve.pacs.rules import RESULT_KINDS, Rules
from whyserve.pacs.spool import Job, Spool
from whyserve.serving.observability.logs import logger

_POLL_SECONDS, _LONGEST_PAUSE_SECONDS, _TIDY_SECONDS = 0.5, 60, 3600
_MOST_FAULTS = 5  # A scan that the gateway itself fails on is not tried for ever.

_CUT_OFF = "The transfer broke off, and the rest of the series never came. Send the whole series again."
_LATE = "These images came after the rest of their series had been assessed. Send the whole series again."


class Dispatcher:
    def __init__(self, spool: Spool, rules: Rules, url: str, ae_title: str) -> None:
        self._spool, self._rules, self._url, self._ae_title = spool, rules, url, ae_title
        self._failures: Counter[Path] = Counter()
        self._faults: Counter[Path] = Counter()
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
        for job in self._spool.jobs(self._rules.quiet_seconds, self._rules.incomplete_seconds):
            if job.scan in held or time.monotonic() < self._not_before.get(job.folder, 0) or not self._attempt(job):
                held.add(job.scan)

    def _attempt(self, job: Job) -> bool:
        peer, folder = "gateway", job.folder
        try:
            if job.instances <= self._spool.assessed(job.scan):
                outcome = "repeated"
            else:
                if not job.results:
                    job.keep(self._results(job))
                peer, made = "destination", dict(zip(RESULT_KINDS, job.results, strict=False))
                wanted = [made[kind] for kind in self._rules.destination.results if kind in made]
                deliver(wanted or [made["report"]], self._rules, self._ae_title)
                outcome = "assessed" if "segmentation" in made else "not_assessed"
            self._spool.finish(job, outcome == "assessed")
        except Exception as error:
            self._failures[folder] += 1
            self._faults[folder] += type(error) in (WhyserveError, TimedOutError)
            self._not_before[folder] = time.monotonic() + min(
                2 ** min(self._failures[folder] - 1, 16), _LONGEST_PAUSE_SECONDS
            )
            metrics.RETRIES.labels(peer).inc()
            known = isinstance(error, WhyserveError)
            fields = {"peer": peer, "attempts": self._failures[folder], **({"cause": str(error)} if known else {})}
            logger.warning("will retry", exc_info=not known, extra={"fields": fields})
            return False
        for record in (self._failures, self._faults, self._not_before):
            record.pop(folder, None)
        metrics.SCANS.labels(outcome).inc()
        logger.info("scan", extra={"fields": {"outcome": outcome}})
        return True

    def _results(self, job: Job) -> list[bytes]:
        if (rule := self._rules.choose(read_header(job.files[0].read_bytes()))) is None:
            return declined(job, "none", "The rules have changed, and none now picks a model for this scan.")
        if job.was_cut_off:
            return declined(job, rule.model, _CUT_OFF)
        if not job.instances >= self._spool.assessed(job.scan):
            return declined(job, rule.model, _LATE)
        if self._faults[job.folder] >= _MOST_FAULTS:
            return declined(job, rule.model, f"The service failed on this scan {_MOST_FAULTS} times.")
        return results_of(job, rule, self._url)
