"""Bundles from classifiers that were trained elsewhere."""
