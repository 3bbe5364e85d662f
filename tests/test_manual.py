"""Every name that the manual tells a reader to type. The second tier runs the examples."""

import re
from importlib.util import find_spec
from pkgutil import resolve_name

import pytest
from typer.main import get_command

from tests.manual import PAGES, arguments, commands
from tests.support import ROOT
from whyserve.cli import app

COMMANDS = get_command(app).commands
TEXT = "".join(PAGES.values())
TYPED = [each for page in PAGES for each in commands(page)]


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
    assert set(re.findall(r"^\| `whyserve ([\w-]+)", PAGES["usage"], re.MULTILINE)) == COMMANDS.keys()
    assert set(re.findall(r"`whyserve ([a-z][\w-]+)", TEXT)) <= COMMANDS.keys()


def test_the_entry_points_modules_and_targets_exist():
    services = re.findall(r"bentoml serve (whyserve\.\S+)", TEXT)
    assert [resolve_name(each).name.lower() for each in services] == ["predictor", "explainer", "gateway"]
    assert all(map(find_spec, re.findall(r"python -m ([\w.]+)", TEXT)))
    targets = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    assert set(re.findall(r"(?:^|`|=\d+ )make ([\w-]+)", TEXT, re.MULTILINE)) <= targets
