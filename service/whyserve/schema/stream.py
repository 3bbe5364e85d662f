"""The lines of an application/x-ndjson answer: progress, then the result or an error."""

import json

from whyserve.schema.problem import Problem, error_with_code

MEDIA_TYPE = "application/x-ndjson"


def progress_line(stage: str, done: int, total: int) -> bytes:
    return json.dumps({"progress": {"stage": stage, "done": done, "total": total}}).encode()


def problem_line(problem: Problem) -> bytes:
    return b'{"error":' + problem.model_dump_json().encode() + b"}"


def is_progress(line: bytes) -> bool:
    return line.startswith(b'{"progress":')


def checked(line: bytes) -> bytes:
    """The line, unless it is an error, which is raised."""
    if line.startswith(b'{"error":'):
        problem = json.loads(line)["error"]
        raise error_with_code(problem["code"], problem["detail"])
    return line
