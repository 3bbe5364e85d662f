import csv
import json
import sys

from loadtest.answers import fault_in
from tests.extended.traffic import cases
from tests.processes import run
from tests.support import ROOT


def test_the_load_test_starts_a_server_and_writes_its_report(tmp_path):
    done = run([sys.executable, "-m", "loadtest.run", "--out", tmp_path, "--seconds", 4, "--users", 7], ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = {row["Name"]: row for row in csv.DictReader((tmp_path / "load_stats.csv").read_text().splitlines())}
    assert (int(rows["/predict"]["Request Count"]) > 0, rows["Aggregated"]["Failure Count"]) == (True, "0")
    assert "/explain" in (tmp_path / "report.html").read_text()


def test_a_wrong_answer_with_status_200_is_a_fault(digits):
    case, other = cases()[:2]
    answer = digits.explain(case.image, samples=2).model_dump_json()
    assert fault_in("/explain", case, answer) is None
    assert "logits" in fault_in("/explain", other, answer)
    without_fusion = json.loads(answer)
    without_fusion["attributions"] = [each for each in without_fusion["attributions"] if each["method"] != "rbm"]
    assert "fused" in fault_in("/explain", case, json.dumps(without_fusion))
