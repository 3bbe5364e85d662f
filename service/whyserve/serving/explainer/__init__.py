"""The explainer runner: PyTorch and Captum, one explanation at a time."""

from whyserve.serving.explainer.service import Explainer

__all__ = ["Explainer"]
