import re

import pytest

from tests.files import item
from tests.support import ROOT
from whyserve.core.errors import ConfigurationError
from whyserve.pacs.rules import read_rules
from whyserve.pacs.spool import Spool

(EXAMPLE,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/pacs.md").read_text(), re.DOTALL)


def rules(tmp_path, text, encoding="utf-8"):
    (tmp_path / "rules.toml").write_text(text, encoding, newline="\r\n")
    return read_rules(tmp_path / "rules.toml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_manuals_rules_pick_the_first_that_matches(tmp_path, encoding):
    def model(**attributes):
        return getattr(rules(tmp_path, EXAMPLE, encoding).choose(item(**attributes)), "model", None)

    assert model(Modality="OPT") == "retina"
    assert model(Modality="MR", BodyPartExamined="HEAD", SeriesDescription="AX T1 POST GD") == "brain"
    assert (
        model(Modality="MR", AnatomicRegionSequence=[item(CodeMeaning="Brain")], SeriesDescription="t1 gd") == "brain"
    )
    assert model(Modality="MR", BodyPartExamined="KNEE", SeriesDescription="T1 GD") is None
    assert model(Modality="MR", BodyPartExamined="HEAD") is None


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("body_part", "bodypart", "Unknown key 'rule.bodypart'"),
        ('"grad_cam"', '"gradcam"', "'gradcam' is none of"),
        ('["ORTHANC"]', "[]", "allowed_callers"),
        ('host = "127.0.0.1"', "", "either host"),
        ("[destination]", "[destination", "not valid TOML"),
    ],
)
def test_a_mistake_is_named(tmp_path, right, wrong, message):
    with pytest.raises(ConfigurationError, match=message):
        rules(tmp_path, EXAMPLE.replace(right, wrong))


def test_a_spool_has_one_node_and_a_folder_of_its_own(tmp_path):
    first = Spool(tmp_path / "spool", 1)
    with pytest.raises(ConfigurationError, match="Another node"):
        Spool(tmp_path / "spool", 1)
    with pytest.raises(ConfigurationError, match="other files"):
        Spool(tmp_path, 1)
    assert first.jobs(1, 1) == []
