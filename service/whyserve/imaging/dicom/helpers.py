"""Helper processes for DICOM work.

A corrupt file can crash a native codec, or keep the parser busy for minutes, and both print what they
stumble on, names included. In a helper, that costs the one call, and nothing that is printed is kept.
"""

import atexit
import contextlib
import os
import subprocess
import sys
import threading
from collections import deque

from whyserve.errors import ConfigurationError, MalformedInputError, TooLargeError
from whyserve.imaging.dicom.messages import Message, receive, send

PATIENCE_SECONDS = 60.0

_idle: deque["_Helper"] = deque()


class _Helper:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "whyserve.imaging.dicom.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # A Bento finds the package through sys.path alone.
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OMP_NUM_THREADS": "1"},
        )
        try:
            self.call(Message({"verb": "greet"}, []))
        except (EOFError, OSError, ValueError):
            raise ConfigurationError(
                "The DICOM helper does not start. `python -m whyserve.imaging.dicom.worker` shows why."
            ) from None

    def call(self, message: Message) -> Message:
        assert self.process.stdin
        assert self.process.stdout
        overdue = threading.Event()

        def give_up() -> None:
            overdue.set()
            self.process.kill()

        timer = threading.Timer(PATIENCE_SECONDS, give_up)
        timer.daemon = True
        timer.start()
        try:
            send(self.process.stdin, message)
            return receive(self.process.stdout)
        except BaseException:
            self.end()
            if overdue.is_set():
                raise TooLargeError(
                    f"The DICOM file took over {PATIENCE_SECONDS:g} s to read. Send a smaller one, or one frame alone."
                ) from None
            raise
        finally:
            timer.cancel()

    def end(self) -> None:
        self.process.kill()
        with contextlib.suppress(OSError), self.process:  # closes the pipes, and waits
            pass


def call(message: Message) -> Message:
    """Each calling thread gets a helper of its own, which is then kept for the next call."""
    helper = _take()
    try:
        answer = helper.call(message)
    except (EOFError, OSError):
        raise MalformedInputError("The DICOM data is corrupt: it crashed the decoder. Send an intact file.") from None
    _idle.append(helper)
    return answer


def _take() -> _Helper:
    with contextlib.suppress(IndexError):
        while (helper := _idle.pop()).process.poll() is not None:
            helper.end()
        return helper
    return _Helper()


@atexit.register
def _end_all() -> None:
    while _idle:
        _idle.pop().end()


if hasattr(os, "register_at_fork"):  # Two processes must never talk through one pipe.
    os.register_at_fork(after_in_child=_idle.clear)
