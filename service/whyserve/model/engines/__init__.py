"""Faster ways to a gradient than autograd. `Network` chooses among them."""
