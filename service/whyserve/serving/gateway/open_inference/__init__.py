"""The Open Inference Protocol over REST, which KServe and Triton speak: thin routes over the data plane."""

from whyserve.serving.gateway.open_inference.routes import add_routes

__all__ = ["add_routes"]
