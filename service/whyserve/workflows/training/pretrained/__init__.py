"""Training on a pretrained backbone: its patches, pooled by attention, then latents and a linear head."""
