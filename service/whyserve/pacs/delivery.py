"""Results to the archive, by C-STORE or STOW-RS."""

from collections.abc import Sequence
from pathlib import Path

import httpx
from pydicom import dcmread, uid
from pynetdicom import AE
from pynetdicom.status import code_to_category

from whyserve.core.errors import UnavailableError
from whyserve.images.dicom import multipart
from whyserve.pacs import tls
from whyserve.pacs.rules import Rules

_PATIENCE_SECONDS = 60
_DUPLICATE_INSTANCE = 0x0111  # Some archives say so of what an earlier attempt has stored.


def deliver(files: Sequence[Path], rules: Rules, ae_title: str) -> None:
    """Store every file in the archive, or raise. The message holds nothing that the archive wrote."""
    if rules.destination.stow_url:
        _stow(files, rules.destination.stow_url, rules)
    else:
        _store(files, rules, ae_title)


def _store(files: Sequence[Path], rules: Rules, ae_title: str) -> None:
    to, entity, results = rules.destination, AE(ae_title), list(map(dcmread, files))
    entity.connection_timeout = entity.acse_timeout = entity.dimse_timeout = _PATIENCE_SECONDS
    for result in results:
        entity.add_requested_context(result.SOPClassUID, [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
    secured = (tls.context(rules.tls, is_server=False), str(to.host)) if to.tls else None
    try:
        association = entity.associate(str(to.host), to.port, ae_title=to.ae_title, tls_args=secured)
    except OSError:
        raise UnavailableError("The destination's host is not known.") from None
    if not association.is_established:
        raise UnavailableError(
            f"The destination {'rejects this node' if association.is_rejected else 'cannot be reached'}."
        )
    try:
        accepted = {context.abstract_syntax for context in association.accepted_contexts}
        for result in results:
            if result.SOPClassUID in accepted:
                status = association.send_c_store(result).get("Status") if association.is_established else None
                if status is None:
                    raise UnavailableError("The destination broke off.")
                if status != _DUPLICATE_INSTANCE and code_to_category(status) not in ("Success", "Warning"):
                    raise UnavailableError(f"The destination answered with status {status:04X}.")
        if missing := [result.SOPClassUID.name for result in results if result.SOPClassUID not in accepted]:
            raise UnavailableError(
                f"The destination does not accept {' or '.join(missing)}. Leave it out of 'results'."
            )
    finally:
        association.release()


def _stow(files: Sequence[Path], url: str, rules: Rules) -> None:
    """A user and a password in the URL are sent as Basic authentication. A redirect is a failure."""
    body, context = multipart.join([path.read_bytes() for path in files]), tls.context(rules.tls, False)
    headers = {"Content-Type": multipart.content_type(body), "Accept": "application/dicom+json"}
    try:
        response = httpx.post(url, content=body, headers=headers, timeout=_PATIENCE_SECONDS, verify=context)
    except (httpx.HTTPError, httpx.InvalidURL):
        raise UnavailableError("The destination cannot be reached.") from None
    if not response.is_success:
        raise UnavailableError(f"The destination answered with status {response.status_code}.")
    if response.status_code != 200 and b"00081198" in response.content:  # That tag lists failed instances.
        raise UnavailableError("The destination did not store every result.")
