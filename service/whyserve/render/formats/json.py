"""The result as it stands."""

from whyserve.render.formats.spec import Explained, FormatSpec


def write(explained: Explained) -> bytes:
    return explained.result.model_dump_json().encode()


SPEC = FormatSpec("application/json", "result.json", "the result", write)
