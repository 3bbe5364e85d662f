"""whyserve and its peers in turn, on the same model, images and threads. docs/performance.md gives the method."""
