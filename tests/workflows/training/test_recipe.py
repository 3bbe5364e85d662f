import re

import pytest

from tests.support import ROOT
from whyserve.core.errors import ConfigurationError
from whyserve.datasets.reading import DatasetLocation
from whyserve.model.bundle.catalogue import RECIPE_FILE, shipped
from whyserve.workflows.training.recipe import BuiltInRecipe, PretrainedRecipe
from whyserve.workflows.training.recipe_files import read_recipe, recipe_for


@pytest.mark.parametrize("name", shipped(RECIPE_FILE))
def test_every_shipped_recipe_is_valid_and_documented(name):
    assert read_recipe(name) != BuiltInRecipe()
    assert f"`{name}`" in (ROOT / "docs/training.md").read_text()


def test_every_key_is_documented():
    assert {*BuiltInRecipe.model_fields, *PretrainedRecipe.model_fields} <= set(
        re.findall(r"`(\w+)`", (ROOT / "docs/training.md").read_text())
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_recipe_reads_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "mine.toml").write_bytes('credit = "Zürich"\r\nsize = 48\r\n'.encode(encoding))
    assert read_recipe(tmp_path / "mine.toml") == BuiltInRecipe(credit="Zürich", size=48)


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
        ("tuned_blocks=2", "for a pretrained backbone"),
        ("pretrained=owner/model", "batch_norm is a key of whyserve's own networks"),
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


@pytest.mark.parametrize(
    ("overrides", "like", "cause"),
    [
        ([], "default", None),
        (["epochs=5", "window=40,80", "neighbours=3"], "default", None),
        (["widths=[8, 8]"], "cnn", "widths"),
        (["encoder=resnet18", "pretrained=timm/resnet18.a1_in1k"], "cnn", "encoder"),
        (["channels=t1,t2", "dimensions=2"], "cnn", "1 or 3 channels"),
    ],
)
def test_the_default_is_the_pretrained_backbone_unless_the_keys_rule_it_out(tmp_path, overrides, like, cause):
    said = []
    assert recipe_for(DatasetLocation(tmp_path), None, overrides, said.append) == read_recipe(like, overrides)
    assert [cause in each for each in said] == [True] * bool(cause)


def test_only_fine_tuning_holds_a_validation_part_out():
    assert [read_recipe("default", each).validation_fraction for each in ([], ["tuned_blocks=2"])] == [0, 0.1]
