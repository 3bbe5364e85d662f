"""Drift: whether the scans that a model is given are still like those of its baseline. See docs/serving.md."""
