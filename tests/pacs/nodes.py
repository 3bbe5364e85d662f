"""A node in its own process, and a sender and an archive for it to talk to."""

import contextlib
import glob
import io
import subprocess

import httpx
import pydicom
from prometheus_client.parser import text_string_to_metric_families
from pynetdicom import AE, AllStoragePresentationContexts, evt

from tests.files import dicom
from tests.processes import WHYSERVE, environment, free_port, wait_until


class Node:
    """It can be started again on the same spool and ports."""

    def __init__(self, folder, url, rules, **variables):
        self._variables = variables
        self.folder, self.port, self._metrics_port = folder, free_port(), free_port()
        (folder / "rules.toml").write_text(rules)
        self._command = [*WHYSERVE, "listen", f"--url={url}", "--rules=rules.toml", "--spool=spool"]
        self._command += [f"--port={self.port}", f"--metrics-port={self._metrics_port}"]

    def __enter__(self):
        with (self.folder / "node.log").open("ab") as log:
            before = self.log.count("Listening")
            self.process = subprocess.Popen(
                self._command, cwd=self.folder, env=environment(**self._variables), stdout=log, stderr=log
            )
        wait_until(lambda: self.log.count("Listening") > before or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return (self.folder / "node.log").read_text()

    @property
    def spooled(self):
        """Unlike Path.glob, this passes over a folder that goes while it is read."""
        return glob.glob("spool/*/*/*.dcm", root_dir=self.folder)  # noqa: PTH207

    def wait_until_empty(self):
        wait_until(lambda: not self.metric("waiting_scans"))
        assert (self.spooled, self.metric("spool_bytes")) == ([], 0)

    def metric(self, name, *labels):
        text = httpx.get(f"http://127.0.0.1:{self._metrics_port}/metrics", trust_env=False).text
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        return sum(
            each.value
            for each in samples
            if each.name == f"whyserve_node_{name}" and set(labels) <= set(each.labels.values())
        )

    def associate(self, calling="PACS", **options):
        entity = AE(calling)
        for kind in (
            "1.2.840.10008.1.1",
            *(f"1.2.840.10008.5.1.4.1.1.{end}" for end in ("7", "88.33", "66.4", "2", "13.1.3")),
        ):
            entity.add_requested_context(kind, pydicom.uid.ExplicitVRLittleEndian)
        return entity.associate("127.0.0.1", self.port, ae_title="WHYSERVE", **options)

    def send(self, datasets, release=True):
        statuses = store(association := self.associate(), datasets)
        association.release() if release else association.abort()
        return statuses


def store(association, datasets):
    return {association.send_c_store(pydicom.dcmread(io.BytesIO(dicom(each)))).Status for each in datasets}


def said(report):
    return " ".join(
        str(element.value) for element in report.iterall() if element.keyword in ("TextValue", "CodeMeaning")
    )


def replaced_by(report):
    """The UIDs of the reports that this one names as its predecessors."""
    studies = report.get("PredecessorDocumentsSequence", [])
    series = (each for study in studies for each in study.ReferencedSeriesSequence)
    return [each.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for each in series]


@contextlib.contextmanager
def archive(port, status=lambda dataset: 0, **options):
    """All that it is sent, repeats and what it refuses included."""
    entity, stored = AE("PACS"), []
    entity.supported_contexts = AllStoragePresentationContexts
    handlers = [(evt.EVT_C_STORE, lambda event: stored.append(event.dataset) or status(event.dataset))]
    server = entity.start_server(("127.0.0.1", port), block=False, evt_handlers=handlers, **options)
    try:
        yield stored
    finally:
        server.shutdown()
