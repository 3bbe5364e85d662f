"""Drift: whether the scans that a model is given are still like those of its baseline. docs/drift.md has the method."""
