"""Exact fast paths for whyserve's own CNN encoder: its gradients, and occlusion."""
