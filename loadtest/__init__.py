"""Load tests and benchmarks. They talk only to servers that they start, on loopback."""
