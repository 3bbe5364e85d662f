from hypothesis import given
from hypothesis import strategies as st

from whyserve.render.figures.canvas import wrap


@given(st.text("ab $\n", max_size=80), st.integers(1, 20))
def test_wrapped_lines_fit_and_lose_no_letter(text, width):
    lines = wrap(text, width, len)
    assert max(map(len, lines)) <= width
    assert "".join(lines).replace(" ", "") == "".join(text.split())
