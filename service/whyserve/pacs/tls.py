"""TLS for the node's two sides."""

import ssl

from whyserve.core.errors import ConfigurationError
from whyserve.pacs.rules import Tls


def context(tls: Tls | None, is_server: bool) -> ssl.SSLContext:
    purpose = ssl.Purpose.CLIENT_AUTH if is_server else ssl.Purpose.SERVER_AUTH
    try:
        made = ssl.create_default_context(purpose, cafile=tls.authority if tls else None)
        if tls:
            made.load_cert_chain(tls.certificate, tls.key, password="")
    except OSError as error:
        raise ConfigurationError(
            f"The files under [tls] cannot be used: {error.strerror}. They must be PEM, and the key have no password."
        ) from None
    if tls and tls.authority:
        made.verify_mode = ssl.CERT_REQUIRED
    return made
