import asyncio
import gc
import json
import sys
import tracemalloc

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from whyserve.core.errors import MalformedInputError, WhyserveError
from whyserve.core.options import ExplainOptions
from whyserve.serving.gateway.rest.parsing import RequestReader


def read_request(body, content_type, query, piece=2**16):
    async def pieces():
        for start in range(0, len(body), piece):
            yield body[start : start + piece]

    reader = RequestReader(content_type, query)
    return reader.parse(asyncio.run(reader.collect(pieces())), 2**40)


def form(**parts):
    request = httpx.Request("POST", "http://localhost", **parts)
    return request.read(), request.headers["content-type"]


@given(st.binary(max_size=200), st.sampled_from(["scan.png", None]), st.text("a,é\r\n-"))
def test_a_form_gives_back_what_httpx_put_in(image, filename, value):
    body, content_type = form(data={"target": value}, files={"image": (filename, image)})
    assert read_request(body, content_type, [("seed", "1")]) == (image, {"seed": "1", "target": value})


def test_a_form_that_is_cut_anywhere_before_its_last_boundary_is_refused():
    body, content_type = form(files={"image": b"pixels", "frame": (None, b"12")})
    for end in range(1, len(body) - len("--\r\n")):
        with pytest.raises(MalformedInputError):
            read_request(body[:end], content_type, [])


def test_a_form_of_endless_fields_is_refused():
    with pytest.raises(MalformedInputError, match="over 64 fields"):
        read_request(*form(files=[("seed", b"")] * 65), [])


@given(st.integers(1, 300))
def test_a_form_is_read_alike_wherever_its_pieces_end(piece):
    body, content_type = form(files=[("image", bytes(70_000)), ("image", b"\r\n--" * 9), ("frame", (None, b"all"))])
    assert read_request(body, content_type, [], 997 * piece) == ([bytes(70_000), b"\r\n--" * 9], {"frame": "all"})


def test_a_form_holds_its_file_once_and_lets_go_of_it():
    body, content_type = form(files={"image": ("scan.dcm", bytes(2**25))})
    gc.disable()
    tracemalloc.start()
    try:
        assert len(read_request(body, content_type, [])[0]) == 2**25
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert (held < 2**20, peak < 1.2 * 2**25) == (True, True)


@pytest.mark.parametrize(
    "options",
    [
        {"include": ["x"] * 500_000},
        {"include": "x," * 500_000},
        {"include": ["x"] * 30_000},
        dict.fromkeys(map(str, range(30_000))),
    ],
)
def test_endless_options_are_refused_before_they_are_validated(options):
    body = json.dumps({"image": "AAAA", **options}).encode()
    tracemalloc.start()
    with pytest.raises(WhyserveError, match=r"over [\d,]+ (values|items|options)"):
        ExplainOptions.parse(read_request(body, "application/json", [])[1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * 2**20


def test_a_large_upload_opens_no_file():
    image, opened, listening = np.random.default_rng(0).bytes(9 * 2**20), [], [True]
    body, content_type = form(files={"image": ("scan.dcm", image)})
    sys.addaudithook(lambda event, _: listening and event.startswith(("open", "tempfile")) and opened.append(event))
    found, _ = read_request(body, content_type, [])
    listening.clear()
    assert (found == image, opened) == (True, [])
