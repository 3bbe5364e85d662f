"""From a file to a model's input: readers give an `Image`, and a `Preprocessing` makes a `Sample` of it."""
