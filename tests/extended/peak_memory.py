"""Run as a program: the estimated and the real peak memory of decoding a file, or of writing a format for it."""

import json
import re
import sys
from functools import partial
from pathlib import Path

import psutil

from tests.decoding import explained, sample_of
from whyserve.core.errors import NeedsMemoryError
from whyserve.core.results import ExplainResult
from whyserve.images.preprocessing import Preprocessing
from whyserve.render.formats import BY_MEDIA_TYPE
from whyserve.serving.gateway.request import MOST_COPIED


def rise(work):
    """Of this process and its helpers, whose peaks are added up."""

    def total(field):
        texts = (Path(f"/proc/{each.pid}/status").read_text() for each in processes)
        return 1024 * sum(int(re.search(rf"{field}:\s*(\d+)", text)[1]) for text in texts)

    processes = [psutil.Process(), *psutil.Process().children()]
    for each in processes:
        Path(f"/proc/{each.pid}/clear_refs").write_text("5")
    before, result = total("VmRSS"), work()
    return total("VmHWM") - before, result


def main(path, window, media_type=None, result=None):
    data, needed = Path(path).read_bytes(), 0
    steps = Preprocessing.for_pictures(128, 1)
    while True:
        try:
            peak, scan = rise(partial(sample_of, data, steps, window=json.loads(window), memory=needed))
            break
        except NeedsMemoryError as error:
            needed = error.needed
    if media_type is None:
        return {"peak": peak, "estimate": needed + min(2 * len(data), MOST_COPIED)}
    spec, result = BY_MEDIA_TYPE[media_type], ExplainResult.model_validate_json(Path(result).read_bytes())
    decoded = explained(result, data)
    peak, written = rise(lambda: spec.write(decoded))
    size = spec.size(scan.geometry.original, 0)
    return {
        "peak": peak,
        "estimate": size.working + min(2 * len(data), MOST_COPIED),
        "answer": len(written),
        "most": size.answer,
    }


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
