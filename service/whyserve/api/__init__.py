"""The Python interface: a model in this process or on a server, and results that plot and save."""
