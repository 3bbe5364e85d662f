import re
import sys
import tomllib
from functools import cache
from importlib import metadata

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tests.processes import run
from tests.support import ROOT
from whyserve.core.options import ExplainOptions
from whyserve.core.problem import STATUSES
from whyserve.core.settings import Settings

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def pins(filename):
    found = re.findall(r"^(\S+)==([^\s;]+)", (ROOT / filename).read_text(), re.MULTILINE)
    return {canonicalize_name(name): version for name, version in found}


def installed_with(requirements, extras=("",)):
    names = set()
    for each in map(Requirement, requirements):
        if not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in extras):
            names |= {canonicalize_name(each.name)} | needs(each.name, frozenset(each.extras))
    return names


@cache
def needs(name, extras):
    return installed_with(metadata.requires(name) or (), ("", *extras))


def test_the_image_installs_the_tested_version_of_all_that_the_package_needs():
    """PyTorch pins its CUDA libraries itself, and so they are in neither file. No service imports transformers."""
    tested, image = pins("constraints.txt"), pins("requirements-image.txt")
    assert (
        yaml.safe_load((ROOT / "bentofile.yaml").read_text())["python"]["requirements_txt"] == "requirements-image.txt"
    )
    assert image.items() <= tested.items()
    served = [each for each in PROJECT["dependencies"] if Requirement(each).name != "transformers"]
    assert installed_with(served) & tested.keys() <= image.keys()


def test_every_dependency_has_a_tested_version_within_its_range():
    versions = pins("constraints.txt")
    for requirement in map(Requirement, PROJECT["dependencies"] + PROJECT["optional-dependencies"]["dev"]):
        if requirement.name != "onnxruntime":  # It stands in only on platforms that CI does not run.
            assert versions[canonicalize_name(requirement.name)] in requirement.specifier


def test_every_dependency_installs_on_the_oldest_python_that_is_promised():
    """Debian 12's is 3.11.2, which is older than most that run these tests."""
    oldest = PROJECT["requires-python"].removeprefix(">=")
    names = installed_with(PROJECT["dependencies"] + PROJECT["optional-dependencies"]["dev"])
    wanted = {name: SpecifierSet(metadata.metadata(name).get("Requires-Python", "")) for name in names}
    assert {name: pythons for name, pythons in wanted.items() if oldest not in pythons} == {}


def test_every_option_error_and_setting_is_documented():
    documented = set(re.findall(r"`(\w+)`", "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))))
    settings = {f"WHYSERVE_{name.upper()}" for name in Settings.model_fields}
    assert {*ExplainOptions.model_fields, *(kind.code for kind in STATUSES), *settings} <= documented


def test_links_between_pages_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_every_page_that_the_source_names_exists():
    """Comments and error messages send their readers to the manual."""
    found = run(["git", "grep", "-I", "-o", "-E", r"docs/[a-z0-9-]+\.md"], ROOT)
    if found.returncode:
        pytest.skip("this is no git checkout")
    assert [line for line in found.stdout.splitlines() if not (ROOT / line.rpartition(":")[2]).exists()] == []


def test_the_gateways_image_has_all_that_its_code_imports_and_no_runtime():
    """Of PyTorch, ONNX Runtime, scikit-learn and pandas, the modules that it shares import each where it is used."""
    listed = re.findall(r"^[\w-]+$", (ROOT / "requirements-gateway.txt").read_text(), re.MULTILINE)
    left_out = {Requirement(each).name for each in PROJECT["dependencies"]} - installed_with(listed)
    assert left_out == {
        *("torch", "captum", "onnx2fx", "onnxruntime", "onnxruntime-gpu"),
        *("scikit-learn", "pandas", "transformers", "huggingface-hub"),
    }
    script = "import sys, service.bento, whyserve.cli, whyserve.pacs.node; print(*sys.modules)"
    loaded = set(run([sys.executable, "-c", script], ROOT).stdout.split())
    assert "whyserve.pacs.dispatcher" in loaded
    assert not loaded & {"torch", "captum", "onnx2fx", "onnxruntime", "sklearn", "pandas", "huggingface_hub"}
