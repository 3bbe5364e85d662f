import shutil

from whyserve.pacs.metrics import REGISTRY
from whyserve.pacs.spool import Spool


def gauges():
    return [REGISTRY.get_sample_value(f"whyserve_node_{name}") for name in ("waiting_scans", "spool_bytes")]


def test_a_scan_counts_as_waiting_until_its_last_file_is_gone(tmp_path, monkeypatch):
    (spool := Spool(tmp_path, 1000)).export_metrics()
    spool.add("scan", "instance", 1, bytes(100), None)
    (job,) = spool.jobs(0, 0)
    assert gauges() == [1, 100]
    remove, while_removing = shutil.rmtree, []
    monkeypatch.setattr(shutil, "rmtree", lambda folder: while_removing.append(gauges()[0]) or remove(folder))
    spool.finish(job)
    assert (while_removing, gauges(), list(tmp_path.rglob("*.dcm"))) == ([1], [0, 0], [])
