"""Model bundles: a folder with a manifest, two ONNX graphs, weights, references and a model card."""
