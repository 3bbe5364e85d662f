import re

from studies import marker


def test_the_first_marker_of_the_study_is_found_and_its_clean_twin_has_no_suspect(public_data, tmp_path):
    marker.main(public_data / "oct/oct.npz", tmp_path, count=1)
    results = (tmp_path / "results.md").read_text()
    assert re.search(r"\| cross, .* \| c\d+ \(stamp, \S+ \| yes \|", results)
    assert re.search(r"\| 0 \| \S+ \| none \|", results)
