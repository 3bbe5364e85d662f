"""What a model offers, a request's options resolved against that, and what the result will cost."""
