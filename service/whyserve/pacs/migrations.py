"""The spool of a node that knew one model for each scan, as today's node reads it."""

import uuid
from datetime import datetime
from pathlib import Path

from whyserve.pacs.history import Filed, History, Report


def history_from_list(record: Path, instances_digest: str, model: str) -> History:
    """The older history was the hashes of the assessed instances, from which the report's UIDs followed."""
    series, instance = (
        f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, f'{instances_digest} assessed 1 {keyword}').int}"
        for keyword in ("SeriesInstanceUID", "SOPInstanceUID")
    )
    assessed = record.read_text().split()
    report = Report(series=series, instance=instance, made=datetime.fromtimestamp(record.stat().st_mtime))
    return History(seen=dict.fromkeys(assessed), models={model: Filed(reports=[report], assessed=set(assessed))})


def name_results(job_folder: Path, named: Path) -> None:
    """Move a scan's results from the older folder, which named no model, into one that does."""
    if (job_folder / "results").exists():
        (job_folder / "results").rename(named)
