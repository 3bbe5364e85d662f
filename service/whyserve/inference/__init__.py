"""Predictions on ONNX Runtime, and what their scores mean. Nothing here loads PyTorch to predict."""
