import re
import shlex
from types import SimpleNamespace

import pytest

from tests.processes import invoke
from tests.support import EXAMPLES
from whyserve.cli.estimate import announce_work
from whyserve.core.options import ExplainOptions
from whyserve.explain.cost import passes
from whyserve.explain.planning import resolve

SALIENCY = {"preset": "full", "methods": "saliency", "paths": "image_to_prediction"}


class Slow:
    """A model whose every pass takes a tenth of a second, by its own report."""

    def __init__(self, model):
        self.description, self._manifest = model.description, model._bundle.manifest

    def cost(self, **options):
        return passes(resolve(ExplainOptions.parse(options), self._manifest), self._manifest.input.size)

    def explain(self, image, **options):
        timings = {name: 0.1 * (count + 1) for name, count in self.cost(**options).items()}
        return SimpleNamespace(provenance=SimpleNamespace(timings=timings))


def test_saliency_alone_is_told_of_the_fusion_its_time_and_the_flag(digits, capsys):
    slow = Slow(digits)
    announce_work(slow, SALIENCY, 1)
    said = capsys.readouterr().err
    assert "Computing concepts; saliency; the rbm fusion of 8 sources; scores" in said
    assert f"That takes about {slow.cost(**SALIENCY).total() / 10:.0f} s." in said
    assert f"about {slow.cost(**SALIENCY, fusion='none').total() / 10:.0f} s with --fusion none\n" in said
    assert "under a second with --fusion none --include none" in said
    assert "--samples" not in said


@pytest.mark.parametrize("place", ["here", "server"])
def test_each_flag_that_is_named_works_and_takes_fewer_passes(place, server, digits, tmp_path, capsys):
    command = [
        "explain",
        EXAMPLES[0],
        "--model=digits",
        "--out",
        tmp_path,
        *["--url", server.url] * (place == "server"),
    ]

    def count(said):
        return int(re.search(r"([\d,]+) passes", said)[1].replace(",", ""))

    said = invoke(*command).stderr
    assert "That takes " in said
    announce_work(Slow(digits), {}, 1)
    hints = re.findall(r" with (--.*)", capsys.readouterr().err)
    assert hints
    for hint in hints:
        assert count(invoke(*command, *shlex.split(hint)).stderr) < count(said)
