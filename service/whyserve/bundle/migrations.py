"""An older manifest, as today's format reads it. The stored one is not changed."""

from typing import Any


def migrate(stored: dict[str, Any]) -> dict[str, Any]:
    if stored["format_version"] == 1:
        # Its graphs were never checked in PyTorch, and lifting them would change its default answers.
        return {**stored, "format_version": 2, "task": "single_label", "lifted": None}
    return stored
