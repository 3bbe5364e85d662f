"""Helper processes for DICOM work.

A corrupt file can crash a native codec, or keep the parser busy for minutes, and both print what they
stumble on, names included. In a helper, that costs the one call, and nothing that is printed is kept.
"""

import atexit
import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from whyserve.core.errors import ConfigurationError, MalformedInputError, TooLargeError, UnavailableError
from whyserve.images.dicom.messages import Message, receive, send

PATIENCE_SECONDS = 60.0
# A codec that crashes gets SIGSEGV, SIGABRT or the like. The kernel sends SIGKILL when memory runs out.
_SENT_FROM_OUTSIDE = {getattr(signal, name, None) for name in ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP")}

# Those that write have loaded highdicom, which takes over 100 MB. So they are few, and the others never write.
_idle: deque["_Helper"] = deque()
_idle_writers: deque["_Helper"] = deque()
_writing = threading.Semaphore(2)


class _Helper:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "whyserve.images.dicom.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pipesize=2**19,
            # A Bento finds the package through sys.path alone.
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OMP_NUM_THREADS": "1"},
        )
        try:
            self.call(Message({"verb": "forget"}, []))
        except (MalformedInputError, ValueError):
            raise ConfigurationError(
                "The DICOM helper does not start. `python -m whyserve.images.dicom.worker` shows why."
            ) from None

    def call(self, message: Message, files: Callable[[int], bytes] = lambda number: b"") -> Message:
        """Before it answers, the helper may ask for parts of `files`."""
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
            while "read" in (answer := receive(self.process.stdout)).fields:
                number, start, length = answer.fields["read"]
                part: Any = memoryview(file := files(number))[start : start + length]
                send(self.process.stdin, Message({"size": len(file)}, [part]))
            return answer
        except BaseException as error:
            if was_lost := isinstance(error, EOFError | OSError):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.process.wait(5)  # Ending it first would hide the signal that it died of.
            self.end()
            if overdue.is_set():
                raise TooLargeError(
                    f"The DICOM file took over {PATIENCE_SECONDS:g} s to read, which is a fixed limit. "
                    "Send one frame alone."
                ) from None
            if was_lost and -self.process.returncode in _SENT_FROM_OUTSIDE:
                raise UnavailableError("The DICOM decoder was stopped from outside. Retry shortly.") from None
            if was_lost:
                raise MalformedInputError(
                    "The DICOM data is corrupt: it crashed the decoder. Send an intact file."
                ) from None
            raise
        finally:
            timer.cancel()

    def end(self) -> None:
        self.process.kill()
        with contextlib.suppress(OSError), self.process:  # closes the pipes, and waits
            pass


@contextlib.contextmanager
def borrowed(to_write: bool = False) -> Iterator[Callable[..., Message]]:
    """Calls on one helper, which no other caller gets meanwhile. It is then kept for the next."""
    with _writing if to_write else contextlib.nullcontext():
        helper = _take(idle := _idle_writers if to_write else _idle)
        try:
            yield helper.call
        finally:
            if helper.process.poll() is None:
                idle.append(helper)


def _take(idle: deque[_Helper]) -> _Helper:
    with contextlib.suppress(IndexError):
        while (helper := idle.pop()).process.poll() is not None:
            helper.end()
        return helper
    return _Helper()


@atexit.register
def _end_all() -> None:
    for idle in (_idle, _idle_writers):
        while idle:
            idle.pop().end()


if hasattr(os, "register_at_fork"):  # Two processes must never talk through one pipe.
    os.register_at_fork(after_in_child=_idle.clear)
    os.register_at_fork(after_in_child=_idle_writers.clear)
