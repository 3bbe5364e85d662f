"""The options and results that HTTP, the command line and Python share."""
