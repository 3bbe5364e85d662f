"""The REST interface: thin routes over the data plane."""
