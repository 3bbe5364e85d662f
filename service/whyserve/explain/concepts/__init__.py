"""Concepts: a non-negative sparse code for each position of a network's feature map."""
