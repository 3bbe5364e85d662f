"""Shortcuts as a data set shows them, and how to give one to a scan or take it away. No model is asked here."""
