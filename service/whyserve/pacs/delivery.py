"""Results to the archive, by C-STORE or STOW-RS. Each object has an outcome of its own."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import httpx
from pydicom import dcmread, uid
from pynetdicom import AE
from pynetdicom.status import code_to_category

from whyserve.core.errors import UnavailableError
from whyserve.images.dicom import multipart
from whyserve.pacs import tls
from whyserve.pacs.rules import Rules

_PATIENCE_SECONDS = 60
# What archives say of an object that an earlier attempt has stored: the standard's status, and Azure's.
_DUPLICATE = (0x0111, 45070)
_OUT_OF_RESOURCES, _BEING_CREATED = range(0xA700, 0xA800), 45071
_OF_THE_OBJECT = (400, 409, 413, 415, 422, 500)  # HTTP statuses. Any other failure is the whole archive's.


class Refusal(NamedTuple):
    reason: str  # It holds nothing that the archive wrote.
    may_pass: bool  # The archive may only be short of room or time.


def deliver(files: Sequence[Path], rules: Rules, ae_title: str) -> Iterator[Refusal | None]:
    """For each file in turn, None once the archive has it. Raises where the archive cannot be reached."""
    url = rules.destination.stow_url
    return (_stow(each, url, rules) for each in files) if url else _store(files, rules, ae_title)


def _store(files: Sequence[Path], rules: Rules, ae_title: str) -> Iterator[Refusal | None]:
    to, entity, results = rules.destination, AE(ae_title), list(map(dcmread, files))
    entity.connection_timeout = entity.acse_timeout = entity.dimse_timeout = _PATIENCE_SECONDS
    for result in results:
        entity.add_requested_context(result.SOPClassUID, [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
    secured = (tls.context(rules.tls, is_server=False), str(to.host)) if to.tls else None
    try:
        association = entity.associate(str(to.host), to.port, ae_title=to.ae_title, tls_args=secured)
    except OSError:
        raise UnavailableError("The destination's host is not known.") from None
    # pynetdicom ends an association in which the archive has accepted no kind of object.
    if not (association.is_established or association.rejected_contexts) or association.is_rejected:
        raise UnavailableError(
            f"The destination {'rejects this node' if association.is_rejected else 'cannot be reached'}."
        )
    try:
        accepted = {context.abstract_syntax for context in association.accepted_contexts}
        for result in results:
            if result.SOPClassUID not in accepted:
                yield Refusal(f"it does not accept {result.SOPClassUID.name}", False)
            elif not association.is_established:
                raise UnavailableError("The destination broke off.")
            elif (status := association.send_c_store(result).get("Status")) is None:
                yield Refusal("it broke off", True)
            else:
                yield None if code_to_category(status) in ("Success", "Warning") else _refusal(status)
    finally:
        association.release()


def _stow(file: Path, url: str, rules: Rules) -> Refusal | None:
    """A user and a password in the URL are sent as Basic authentication. A redirect is a failure."""
    body, context = multipart.join([file.read_bytes()]), tls.context(rules.tls, False)
    headers = {"Content-Type": multipart.content_type(body), "Accept": "application/dicom+json"}
    try:
        response = httpx.post(url, content=body, headers=headers, timeout=_PATIENCE_SECONDS, verify=context)
    except (httpx.HTTPError, httpx.InvalidURL):
        raise UnavailableError("The destination cannot be reached.") from None
    if not (response.is_success or response.status_code in _OF_THE_OBJECT):
        raise UnavailableError(f"The destination answered with status {response.status_code}.")
    try:  # the Failure Reason in the Failed SOP Sequence
        answer = response.json()
        failed = (answer[0] if isinstance(answer, list) else answer)["00081198"]["Value"][0]
        return _refusal(int(failed["00081197"]["Value"][0]))
    except (ValueError, LookupError, TypeError):
        is_stored = response.is_success and (response.status_code == 200 or b"00081197" not in response.content)
        return None if is_stored else Refusal(f"HTTP status {response.status_code}", response.status_code == 500)


def _refusal(status: int) -> Refusal | None:
    if status in _DUPLICATE:
        return None
    return Refusal(f"status {status:04X}", status in _OUT_OF_RESOURCES or status == _BEING_CREATED)
