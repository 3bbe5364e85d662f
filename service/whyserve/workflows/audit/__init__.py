"""The shortcut audit: attribution over a data set, and the evidence that a latent is a shortcut."""
