"""whyserve and its peers in turn, on the same model, images and threads. docs/evidence.md gives the results."""
