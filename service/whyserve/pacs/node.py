"""`whyserve listen`: the node's parts, started and stopped together."""

import logging
import os
import signal
import threading
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from prometheus_client import start_http_server
from pynetdicom import _config

from whyserve.core.errors import ConfigurationError, UnavailableError
from whyserve.core.settings import read_settings
from whyserve.pacs import metrics, tls
from whyserve.pacs.assessment import check_gateway
from whyserve.pacs.dispatcher import Dispatcher
from whyserve.pacs.receiver import Receiver
from whyserve.pacs.rules import Rules
from whyserve.pacs.spool import Spool
from whyserve.serving.observability import logs


def listen(
    url: str,
    rules: Rules,
    folder: Path,
    ae_title: str,
    host: str,
    port: int,
    metrics_port: int | None,
    on_ready: Callable[[int], None],
) -> None:
    """Run until a signal arrives. `on_ready` gets the port."""
    if urlsplit(url).scheme not in ("http", "https"):
        raise ConfigurationError("The URL must start with http:// or https://.")
    tls.context(rules.tls, is_server=False)
    logs.configure("node", read_settings().log_level)
    # The libraries' messages quote tags.
    _config.LOG_HANDLER_LEVEL = "none"
    for name in ("pynetdicom", "pydicom", "py.warnings"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    check_gateway(rules, url)
    os.umask(0o077)
    stopping, spool = threading.Event(), Spool(folder, rules.spool_bytes)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    spool.export_metrics()
    try:
        if metrics_port is not None:
            start_http_server(metrics_port, host, metrics.REGISTRY)
        server = Receiver(rules, spool).start(ae_title, host, port)
    except OSError as error:
        raise ConfigurationError(f"Cannot listen on {host}: {error.strerror}. Choose another --host or port.") from None
    # A daemon, since the spool makes it safe to stop at any moment.
    dispatching = threading.Thread(target=Dispatcher(spool, rules, url, ae_title).run, args=[stopping], daemon=True)
    dispatching.start()
    on_ready(server.server_address[1])
    try:
        while not stopping.wait(0.2):
            if not (dispatching.is_alive() or stopping.is_set()):
                raise UnavailableError("The node can no longer read its spool. The lines above say why.")
    finally:
        server.ae.shutdown()
