"""A folder of images with a CSV of labels. `reading.read_labelled` is the one way in."""
