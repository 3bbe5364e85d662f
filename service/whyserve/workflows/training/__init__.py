"""Fitting a model to labelled images, and exporting it as a bundle."""
