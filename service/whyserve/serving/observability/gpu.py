"""GPU memory, as a metric."""

import contextlib
import threading
import time

from whyserve.serving.observability import metrics

_SECONDS_BETWEEN_READINGS = 5


def read_memory(role: str) -> None:
    import pynvml

    with contextlib.suppress(pynvml.NVMLError):  # A partitioned GPU may not tell.
        pynvml.nvmlInit()
        try:
            for index in range(pynvml.nvmlDeviceGetCount()):
                memory = pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(index))
                metrics.GPU_MEMORY.labels(role, index, "used").set(memory.used)
                metrics.GPU_MEMORY.labels(role, index, "total").set(memory.total)
        finally:
            pynvml.nvmlShutdown()


def watch_memory(role: str) -> None:
    def watch() -> None:
        while True:
            read_memory(role)
            time.sleep(_SECONDS_BETWEEN_READINGS)

    threading.Thread(target=watch, daemon=True).start()
