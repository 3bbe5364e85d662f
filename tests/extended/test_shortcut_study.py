import re

from studies import shortcuts
from tests.support import ROOT


def test_a_small_run_of_the_study_finds_hue_and_fails_under_the_shift(public_data, tmp_path):
    recipe = (ROOT / "models/diagvib/recipe.toml").read_text()
    (tmp_path / "short.toml").write_text(recipe.replace("head_steps = 1000", "head_steps = 100"))
    shortcuts.main(public_data / "mnist.npz", tmp_path, str(tmp_path / "short.toml"), images=600)
    results = (tmp_path / "results.md").read_text()
    validation, shifted = map(float, re.search(r"\| ZGO \| (\S+) ± \S+ \| (\S+) ±", results).groups())
    assert shifted < 1 / 3 < 0.9 < validation
    hue, digit = map(float, re.search(r"\| ZGO \| colour, \S+ \| z\d \| (\S+) \| (\S+) ", results).groups())
    assert hue > 0.5 > digit
    assert "F(2, 12)" in results
