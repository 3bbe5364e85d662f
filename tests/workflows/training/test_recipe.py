import re

import pytest

from tests.support import ROOT
from whyserve.core.errors import ConfigurationError
from whyserve.model.bundle.catalogue import RECIPE_FILE, shipped
from whyserve.workflows.training.recipe import Recipe, read_recipe


@pytest.mark.parametrize("name", shipped(RECIPE_FILE))
def test_every_shipped_recipe_is_valid_and_documented(name):
    assert read_recipe(name) != Recipe()
    assert f"`{name}`" in (ROOT / "docs/training.md").read_text()


def test_every_key_is_documented():
    assert set(Recipe.model_fields) <= set(re.findall(r"`(\w+)`", (ROOT / "docs/training.md").read_text()))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_recipe_reads_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "mine.toml").write_bytes('credit = "Zürich"\r\nsize = 48\r\n'.encode(encoding))
    assert read_recipe(tmp_path / "mine.toml") == Recipe(credit="Zürich", size=48)


def test_overrides_take_toml_values_or_bare_text():
    recipe = read_recipe("digits", ["supervision=0", "widths=[4, 4]", "flip=both", r"group_pattern=-(\d+)-"])
    assert (recipe.supervision, recipe.widths, recipe.flip, recipe.group_pattern) == (0, (4, 4), "both", r"-(\d+)-")


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("supervison=1", "Did you mean supervision"),
        ("size=31", "'size'.*32"),
        ("size=257", "'size'.*256"),
        ("beta=nan", "'beta'"),
        ("widths=[4,4,4,4,4,4]", "list fewer"),
        ("group_pattern=(", "regular expression"),
        ("epochs", "key=value"),
    ],
)
def test_a_wrong_recipe_is_refused_with_the_cause(override, cause):
    with pytest.raises(ConfigurationError, match=cause):
        read_recipe("digits", [override])


def test_bad_toml_is_located(tmp_path):
    (tmp_path / "mine.toml").write_text("size = 64\nbeta = 4,5\n")
    with pytest.raises(ConfigurationError, match="line 2"):
        read_recipe(tmp_path / "mine.toml")
