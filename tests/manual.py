"""The manual's pages, and the examples on them."""

import re
import shlex

from tests.support import ROOT

PAGES = {page.stem: page.read_text() for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}
# Commands that take hours or need a cluster, or that a test of their own covers, as test_orthanc.py does the PACS's.
NOT_HERE = re.compile(
    r"\b(make|python -m|bentoml|docker|kubectl(?! kustomize)|export) |\.npz\b|\$ORTHANC|\$WHYSERVE/|--recipe RECIPE"
)


def blocks(text, language):
    return re.findall(rf"^ *```{language}\n(.*?)^ *```", text, re.DOTALL | re.MULTILINE)


def example(page, heading, language="python"):
    """The one block of this language between a heading and the next."""
    (section,) = re.findall(rf"^#+ {re.escape(heading)}\n(.*?)(?=^##+ |\Z)", PAGES[page], re.DOTALL | re.MULTILINE)
    (block,) = blocks(section, language)
    return block


def commands(text):
    """Each shell command of a text, on one line and without its comment."""
    lines = "".join(blocks(text, "sh")).replace("\\\n", "").splitlines()
    return [re.sub(r" +# .*", "", line).strip() for line in lines]


def typed(page):
    """The commands of a page that the second tier runs."""
    return [command for command in commands(PAGES[page]) if not NOT_HERE.search(command)]


def arguments(command):
    """What a command passes to whyserve, or None if it runs another program."""
    program, *rest = shlex.split(command.removesuffix(" &"))
    return rest if program.removeprefix(".venv/bin/") == "whyserve" else None
