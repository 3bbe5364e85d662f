"""Images to model input: the one path that training, the command line and the service share."""
