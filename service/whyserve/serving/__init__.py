"""The three BentoML services: the gateway, the predictor and the explainer."""

import contextlib
import os
import signal

# BentoML reports usage unless this is exactly "True".
os.environ.setdefault("BENTOML_DO_NOT_TRACK", "True")

# Holds the process id of the `whyserve serve` that started a server.
LAUNCHER_VARIABLE = "_WHYSERVE_LAUNCHER"

# The kernel drops a signal to a container's first process unless it has a handler, and BentoML's come seconds later.
if os.getpid() == 1 and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
    with contextlib.suppress(ValueError):  # outside the main thread
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
