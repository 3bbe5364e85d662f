"""The predictor runner: batched ONNX Runtime. It never imports PyTorch."""

from whyserve.serving.predictor.service import Predictor

__all__ = ["Predictor"]
