"""The experiments behind the figures in docs/. They are scripts of this repository, not part of the package."""
