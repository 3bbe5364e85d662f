"""The time and memory of `whyserve concepts`, as a user runs it."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from loadtest.benchmarks.measuring import seconds, timed
from loadtest.benchmarks.setup import Setup
from studies.oct import joined

_GROWTH = 10
_WITH_PEAK = """
from whyserve.cli import app
app(standalone_mode=False)
print(*(line for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def fitting(setup: Setup) -> Iterator[tuple[str, str]]:
    """The larger set is copies of the scans, as other patients."""
    scans = joined(setup.data / "oct")
    count, found = len(scans["labels"]), []
    for copies in (1, _GROWTH):
        arrays: dict[str, Any] = {key: np.concatenate([values] * copies) for key, values in scans.items()}
        arrays["groups"] = np.char.add(arrays["groups"], np.repeat([f"-{at}" for at in range(copies)], count))
        np.savez(data := setup.out / "scans.npz", **arrays)
        flags = ["--model=retina", "--overwrite", f"--out={setup.out / 'concepts'}"]
        command = [sys.executable, "-c", _WITH_PEAK, "concepts", str(data), *flags]
        taken, process = timed(partial(subprocess.run, command, check=True, capture_output=True))
        found.append(f"{seconds(taken)}, {1024 * int(process.stdout.split()[-2]) / 1e9:.2f} GB")
        data.unlink()
    yield f"`whyserve concepts` on `retina`, with {count:,} scans", found[0]
    yield f"The same with {_GROWTH} times the scans", found[1]
