"""Bundles, and the two ways to run one: `Classifier` on ONNX Runtime, and `Network` for explanations."""
