"""The manual's pages, and the examples on them."""

import re
import shlex

from tests.support import ROOT

PAGES = {page.stem: page.read_text() for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}


def blocks(page, language):
    return re.findall(rf"^ *```{language}\n(.*?)^ *```", PAGES[page], re.DOTALL | re.MULTILINE)


def commands(page):
    """Each shell command of a page, on one line and without its comment."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [re.sub(r" +# .*", "", line).strip() for line in lines]


def arguments(command):
    """What a command passes to whyserve, or None if it runs another program."""
    program, *rest = shlex.split(command.removesuffix(" &"))
    return rest if program.removeprefix(".venv/bin/") == "whyserve" else None
