"""The manual's shape, and every name that it tells a reader to type. The second tier runs the examples."""

import re
from collections import Counter
from importlib.util import find_spec
from itertools import pairwise
from pkgutil import resolve_name

import pytest
from typer.main import get_command

from tests.manual import PAGES, arguments, commands, typed
from tests.support import ROOT
from whyserve.cli import app

COMMANDS = get_command(app).commands
TEXT = "".join(PAGES.values())
TYPED = commands(TEXT)
ORDER = [
    *("quick-start", "your-model", "explanations", "training", "audit-and-repair", "serving"),
    *("pacs", "kubernetes", "api", "formats", "evidence", "internals"),
]


def test_the_readme_lists_the_twelve_pages_in_order():
    assert re.findall(r"^\| \d+ \| \[.+?\]\(docs/([\w-]+)\.md\)", PAGES["README"], re.MULTILINE) == ORDER
    assert PAGES.keys() == {"README", *ORDER}


def test_each_page_ends_with_a_link_to_the_next_and_the_last_with_the_glossary():
    for page, following in pairwise(ORDER):
        assert re.search(rf"\nNext: \[.+\]\({following}\.md\)\.\n\Z", PAGES[page]), page
    assert re.findall(r"^#+ (.*)", PAGES[ORDER[-1]], re.MULTILINE)[-1] == "Glossary"


@pytest.mark.parametrize("page", ORDER)
def test_a_page_leads_with_commands_that_ci_runs(page):
    """A title and one paragraph come first. The second tier types the commands, or .ci/run makes their targets."""
    lead = re.match(r"# .+\n\n(?:.+\n)+\n(```sh\n(?:.+\n)+?```)", PAGES[page])
    assert lead
    made = " ".join(re.findall(r"^make ([a-z -]+)", (ROOT / ".ci/run").read_text(), re.MULTILINE)).split()
    assert set(commands(lead[1])) <= {*typed(page), *(f"make {target}" for target in made)}


def test_the_pages_can_be_typed_in_order_without_one_writing_over_anothers_bundle():
    given = filter(None, (arguments(command) for page in ORDER for command in commands(PAGES[page])))
    written = [each[each.index("--out") + 1] for each in given if "--out" in each and each[0] != "explain"]
    assert len(written) > 30
    assert [path for path, count in Counter(written).items() if count > 1] == []


@pytest.mark.parametrize("command", list(filter(arguments, TYPED)))
def test_an_example_parses(command):
    name, *rest = arguments(command)
    context = COMMANDS[name].context_class(COMMANDS[name])
    given, left_over, _ = COMMANDS[name].make_parser(context).parse_args(rest)
    assert left_over == []
    assert all(given.get(each.name) for each in COMMANDS[name].params if each.required)


def test_a_flag_in_the_text_is_a_commands():
    flags = {
        flag for command in COMMANDS.values() for each in command.params for flag in each.opts + each.secondary_opts
    }
    scripts = "".join(path.read_text() for folder in ("studies", "loadtest") for path in (ROOT / folder).rglob("*.py"))
    shown = {flag for span in re.findall(r"(?<!`)`(--[^`\n]*)`", TEXT) for flag in re.findall(r"--[a-z][\w-]*", span)}
    assert len(shown) > 50
    flags |= {"--" + name.replace("_", "-") for name in re.findall(r"(\w+): Annotated", scripts)}
    assert {flag for flag in shown - flags if f'"{flag}"' not in scripts} == set()


def test_the_table_of_commands_is_whole():
    assert set(re.findall(r"^\| `whyserve ([\w-]+)", PAGES["api"], re.MULTILINE)) == COMMANDS.keys()
    assert set(re.findall(r"`whyserve ([a-z][\w-]+)", TEXT)) <= COMMANDS.keys()


def test_the_entry_points_modules_and_targets_exist():
    services = re.findall(r"bentoml serve (whyserve\.\S+)", TEXT)
    assert [resolve_name(each).name.lower() for each in services] == ["predictor", "explainer", "gateway"]
    assert all(map(find_spec, re.findall(r"python -m ([\w.]+)", TEXT)))
    targets = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    assert set(re.findall(r"(?:^|`|=\d+ )make ([\w-]+)", TEXT, re.MULTILINE)) <= targets
