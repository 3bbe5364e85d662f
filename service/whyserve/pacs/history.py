"""What the node remembers of a scan after its files are gone. It holds hashes and the results' own UIDs, but no tag."""

from collections.abc import Mapping
from datetime import datetime

from pydantic import BaseModel

Instances = Mapping[str, int | None]  # each one's instance number, by the hash of its UID


class Report(BaseModel):
    series: str
    instance: str
    made: datetime


class Filed(BaseModel):
    """What the archive has of one model."""

    reports: list[Report] = []  # oldest first; each replaces those before it
    assessed: set[str] = set()  # the instances that the last one covers; none if it says "Not assessed"
    patient: str | None = None  # a hash of whom it is filed under; None if that was not recorded

    def covers(self, instances: Instances, patient: str) -> bool:
        return self.assessed >= instances.keys() and self.patient in (None, patient)


class History(BaseModel):
    seen: dict[str, int | None] = {}  # the instances that are known to belong to the scan
    models: dict[str, Filed] = {}

    def has_more_than(self, instances: Instances) -> bool:
        """An archive that corrects a series may give it new UIDs, so an instance is known by its number too."""
        numbers = set(instances.values()) - {None}
        return any(each not in instances and number not in numbers for each, number in self.seen.items())
