import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pydicom import uid

from tests.decoding import GREY, decode
from tests.files import dicom
from whyserve.core.errors import MalformedInputError, TooLargeError, UnavailableError
from whyserve.images.dicom import helpers
from whyserve.images.dicom.messages import send

FILE = dicom(GREY)


def next_helper():
    decode(FILE)
    return helpers._idle[-1].process


def test_threads_get_their_own_answers():
    images = [np.roll(GREY, number) for number in range(12)]
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal([each.image for each in pool.map(decode, map(dicom, images))], images)


@pytest.mark.parametrize(
    ("cause", "error", "message"),
    [(signal.SIGSEGV, MalformedInputError, "crashed"), (signal.SIGKILL, UnavailableError, "Retry")],
)
def test_a_crash_blames_the_file_and_a_kill_does_not_and_each_costs_one_call(cause, error, message):
    process = next_helper()
    os.kill(process.pid, signal.SIGSTOP)
    threading.Timer(0.5, lambda: [os.kill(process.pid, each) for each in (cause, signal.SIGCONT)]).start()
    with pytest.raises(error, match=message):
        decode(FILE)
    np.testing.assert_array_equal(decode(FILE).image, GREY)


def test_a_hang_is_ended(monkeypatch):
    process = next_helper()
    os.kill(process.pid, signal.SIGSTOP)
    monkeypatch.setattr(helpers, "PATIENCE_SECONDS", 0.1)
    with pytest.raises(TooLargeError, match="to read"):
        decode(FILE)
    assert process.poll() is not None


def test_a_helper_that_died_while_idle_costs_nothing():
    process = next_helper()
    process.kill()
    process.wait()
    np.testing.assert_array_equal(decode(FILE).image, GREY)


@pytest.mark.parametrize(
    "syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.RLELossless, uid.JPEGLSLossless]
)
def test_a_helper_is_sent_one_frame_of_a_large_file_and_little_more(monkeypatch, syntax):
    frames = np.random.default_rng(0).integers(0, 256, (12, 500, 501), np.uint8)
    data, sent = dicom(frames, syntax), []
    monkeypatch.setattr(helpers, "send", lambda pipe, each: sent.extend(map(len, each.blocks)) or send(pipe, each))
    np.testing.assert_array_equal(decode(data, frame=7).image, frames[7])
    assert sum(sent) < len(data) / 3
    with pytest.raises(MalformedInputError):
        decode(data[: len(data) // 2], frame=11)
