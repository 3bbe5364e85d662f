"""The lines of an application/x-ndjson answer: progress and any parts, then the result or an error."""

import json

from whyserve.core.problem import Problem, error_with_code
from whyserve.core.results import Attribution, ExplainResult

MEDIA_TYPE = "application/x-ndjson"
_PARTIAL, _ATTRIBUTION = b'{"partial":', b'{"attribution":'


def progress_line(stage: str, done: int, total: int) -> bytes:
    return json.dumps({"progress": {"stage": stage, "done": done, "total": total}}).encode()


def problem_line(problem: Problem) -> bytes:
    return b'{"error":' + problem.model_dump_json().encode() + b"}"


def is_progress(line: bytes) -> bool:
    return line.startswith(b'{"progress":')


def part_line(part: ExplainResult | Attribution) -> bytes:
    return (_PARTIAL if isinstance(part, ExplainResult) else _ATTRIBUTION) + part.model_dump_json().encode() + b"}"


def is_partial(line: bytes) -> bool:
    return line.startswith(_PARTIAL)


def partial_in(line: bytes) -> ExplainResult:
    return ExplainResult.model_validate_json(line[len(_PARTIAL) : -1])


def is_interim(line: bytes) -> bool:
    return is_progress(line) or line.startswith((_PARTIAL, _ATTRIBUTION))


def checked(line: bytes) -> bytes:
    """The line, unless it is an error, which is raised."""
    if line.startswith(b'{"error":'):
        problem = json.loads(line)["error"]
        raise error_with_code(problem["code"], problem["detail"])
    return line
