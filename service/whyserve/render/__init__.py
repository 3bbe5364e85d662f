"""Results as figures and files."""
