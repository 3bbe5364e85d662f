"""`whyserve serve`."""

from typing import Annotated

import typer

from whyserve.cli.console import complain
from whyserve.core.results import NOTICE


def serve(
    model: Annotated[
        list[str] | None,
        typer.Option(
            help="A shipped model's name or a bundle's folder; repeat for several. Default: the shipped ones."
        ),
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port; 0 picks a free one.")] = 3000,
) -> None:
    """Start the gateway, the predictor and the explainer. Ctrl-C stops them."""
    from whyserve.core.settings import read_settings
    from whyserve.serving import launch

    def announce(url: str, names: list[str]) -> None:
        complain(f"Serving {', '.join(names)} at {url} (Ctrl-C stops it). {NOTICE}")

    settings = read_settings()
    complain("Starting...")
    launch.serve(settings.model_copy(update={"models": model or settings.models}), host, port, announce)
