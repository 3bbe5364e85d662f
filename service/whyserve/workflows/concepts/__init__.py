"""Fitting concepts to a bundle."""
