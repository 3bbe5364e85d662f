"""Logs as lines of JSON. They hold nothing that a caller wrote."""

import json
import logging
import sys
import traceback
from datetime import UTC, datetime

logger = logging.getLogger("whyserve")


class JsonFormatter(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "service": self._service,
            "logger": record.name,
            # Another library's arguments, like an exception's message, may quote the input.
            "message": str(record.msg).strip(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and record.exc_info[0]:
            line |= {"error": record.exc_info[0].__name__, "stack": "".join(traceback.format_tb(record.exc_info[2]))}
        return json.dumps(line)


def configure(service: str, level: str) -> None:
    """Take over this process's log handlers, BentoML's included."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter(service))
    logging.getLogger().handlers = [handler]
    for name in ("bentoml", "uvicorn.error"):
        other = logging.getLogger(name)
        other.handlers, other.propagate = [], True
        other.setLevel(logging.WARNING)
    for name in ("tifffile", "nibabel.global"):  # These quote a file's tags in the message itself.
        logging.getLogger(name).disabled = True
    logger.setLevel(level.upper())
    logging.captureWarnings(True)
