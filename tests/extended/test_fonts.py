"""Labels in other scripts, with the fonts that the image installs."""

import io

import numpy as np
import pytest
import yaml

import whyserve
from tests.support import EXAMPLES, ROOT, variant
from whyserve.model.bundle.reading import open_bundle
from whyserve.render.figures.canvas import Canvas
from whyserve.render.figures.fonts import text_width

WORDS = ["黄斑水肿", "ドルーゼン", "황반부종", "सूजन", "จอประสาทตา"]


def drawn(text, bold):
    canvas = Canvas(200)
    return np.asarray(canvas.finish(canvas.text(text, 4, 4, 190, 20, bold=bold) + 8))


@pytest.mark.parametrize("bold", [False, True])
@pytest.mark.parametrize("word", WORDS)
def test_each_letter_has_a_shape_of_its_own_where_a_missing_one_is_a_box(word, bold):
    box = drawn("\U0010fffd", bold).tobytes()
    shapes = {drawn(letter, bold).tobytes() for letter in word}
    assert len(shapes - {box}) == len(set(word))


def test_hindi_is_shaped():
    """These three letters join into one."""
    assert text_width("क्ष", 40, False) < 0.75 * (text_width("क", 40, False) + text_width("ष", 40, False))


@pytest.mark.filterwarnings("error:Glyph")
def test_a_notebooks_plot_lacks_no_letter(tmp_path):
    variant(open_bundle("digits").folder, tmp_path / "m", 1, labels=[*WORDS, *(f"z {word}" for word in WORDS)])
    result = whyserve.load(tmp_path / "m").predict(EXAMPLES[0])
    result.plot().savefig(file := io.BytesIO())
    assert file.getvalue().startswith(b"\x89PNG")


def test_these_tests_ran_with_the_images_packages():
    packages = yaml.safe_load((ROOT / "bentofile.yaml").read_text())["docker"]["system_packages"]
    assert f"packages+=({' '.join(packages)})" in (ROOT / ".ci/run").read_text()
