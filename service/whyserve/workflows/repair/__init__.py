"""`whyserve repair`: training a model on until a shortcut is of no use to it."""
