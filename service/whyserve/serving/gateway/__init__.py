"""The gateway: it validates options, decodes the image, and hands a runner the pixels."""


def __getattr__(name: str) -> object:
    """`whyserve.serving.gateway:Gateway` is an entry point. It loads on first use: the data plane needs no BentoML."""
    if name != "Gateway":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from whyserve.serving.gateway.service import Gateway

    return Gateway
