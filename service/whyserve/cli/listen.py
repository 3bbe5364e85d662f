"""`whyserve listen`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from whyserve.cli.console import complain
from whyserve.core.results import NOTICE


def listen(
    url: Annotated[str, typer.Option(help="The gateway that assesses the scans.")],
    rules: Annotated[Path, typer.Option(help="A TOML file: which model gets which scan, and where the results go.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="The DICOM port; 0 picks a free one.")] = 11112,
    ae_title: Annotated[str, typer.Option(help="The node's own AE title.")] = "WHYSERVE",
    spool: Annotated[Path, typer.Option(help="Scans wait here, so it holds patient data.")] = Path("whyserve-spool"),
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    metrics_port: Annotated[int | None, typer.Option(min=1, max=65535, help="Serve Prometheus metrics here.")] = None,
) -> None:
    """Be a DICOM node: take scans from a PACS, and send it their results. Ctrl-C stops it."""
    from whyserve.pacs import node
    from whyserve.pacs.rules import AE_TITLE_PATTERN, read_rules

    if not re.fullmatch(AE_TITLE_PATTERN, ae_title := ae_title.strip()):
        raise typer.BadParameter("An AE title has 1 to 16 ASCII characters, and no backslash.", param_hint="--ae-title")

    def announce(bound: int) -> None:
        complain(
            f"Listening as {ae_title} on {host}:{bound}. {spool} holds patient data until it is delivered. {NOTICE}"
        )

    node.listen(url, read_rules(rules), spool, ae_title, host, port, metrics_port, announce)
