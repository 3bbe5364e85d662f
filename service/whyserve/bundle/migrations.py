"""An older manifest, as today's format reads it. The stored one is not changed."""

from typing import Any


def migrate(stored: dict[str, Any]) -> dict[str, Any]:
    if stored["format_version"] == 1:
        # Its graphs were never checked in PyTorch, and lifting them would change its default answers.
        # More sources would change its `guided` maps.
        return {**stored, "format_version": 2, "task": "single_label", "lifted": None, "has_extra_sources": False}
    return stored
