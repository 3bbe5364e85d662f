"""The ways to run a network's passes in PyTorch. Only `Network` chooses among them."""
