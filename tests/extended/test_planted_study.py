from studies import planted


def test_text_on_real_scans_is_found_with_its_effect_and_repaired_and_its_twin_is_quiet(public_data, tmp_path):
    planted.main(public_data, tmp_path, tuning=True, only=["arrow"])
    row = (tmp_path / "results.md").read_text().splitlines()[-1].strip("| ").split(" | ")
    _, _, effect, first, findings, twins, left, _, won_back = row
    kind, label, reported = first.split(", ")
    assert (kind, label, findings, twins) == ("marker", "DRUSEN", "1", "none")
    assert abs(float(reported) - float(effect)) < 0.15
    assert float(left) < 0.1 < float(effect)
    assert int(won_back.removesuffix("%")) > 50
