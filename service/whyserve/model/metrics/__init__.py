"""How good a model's answers and maps are."""
