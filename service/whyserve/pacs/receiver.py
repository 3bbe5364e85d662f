"""The node as a Storage SCP and a Verification SCP."""

import io
import socket
import time
import uuid
from dataclasses import dataclass, field
from typing import Any, cast
from weakref import WeakKeyDictionary

from pydicom import Dataset, uid
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, AllStoragePresentationContexts, evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import encode_file_meta
from pynetdicom.pdu import P_DATA_TF
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import ThreadedAssociationServer

from whyserve.core.errors import BusyError
from whyserve.images.dicom import attributes, parsing
from whyserve.images.dicom.layout import stands_alone
from whyserve.images.dicom.messages import MANUFACTURER
from whyserve.pacs import metrics, tls
from whyserve.pacs.rules import Rules
from whyserve.pacs.scan import digest
from whyserve.pacs.spool import Spool

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000  # PS3.4, B.2.3

# By number, because names mislead: pydicom's for the lossy 1.2.840.10008.1.2.4.81 holds the word "Lossless".
_READ_LOSSLESS = {f"1.2.840.10008.1.2.{end}" for end in ("5", "4.57", "4.70", "4.80", "4.90", "4.201", "4.202")}
_OTHER_LOSSLESS = {f"1.2.840.10008.1.2.{end}" for end in ("4.92", "4.110", "8.1")}
# Where a sender offers a choice, nothing is to be compressed with loss for our sake.
_LOSSLESS_FIRST = sorted(
    ALL_TRANSFER_SYNTAXES,
    key=lambda syntax: (
        uid.UID(syntax).is_compressed,
        syntax not in _READ_LOSSLESS,
        syntax not in _OTHER_LOSSLESS,
        syntax != uid.ExplicitVRLittleEndian,
    ),
)
# A sender that has been silent for this share of `idle_seconds` has finished, whichever side's timer then ends it.
_FINISHED_AFTER = 0.8
# TCP's probes, which find a sender that is gone within 35 s, before its silence can pass for having finished.
_KEEPALIVE = {"TCP_KEEPIDLE": 20, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


@dataclass
class _Sender:
    """One association."""

    name: str = field(default_factory=lambda: uuid.uuid4().hex)
    stored_at: float = field(default_factory=time.monotonic)
    is_mid_message: bool = False
    last_series: dict[str, str] = field(default_factory=dict)  # by SOP class
    unplaced: list[tuple[str, str]] = field(default_factory=list)  # unreadable instances since then, with their classes


class Receiver:
    def __init__(self, rules: Rules, spool: Spool) -> None:
        self._rules, self._spool = rules, spool
        self._senders: WeakKeyDictionary[Association, _Sender] = WeakKeyDictionary()

    def start(self, ae_title: str, host: str, port: int) -> ThreadedAssociationServer:
        entity = AE(ae_title)
        entity.require_called_aet, entity.require_calling_aet = True, self._rules.allowed_callers or []
        entity.maximum_pdu_size, entity.maximum_associations = 2**20, 32
        entity.network_timeout = self._rules.idle_seconds
        entity.add_supported_context(Verification)
        for each in AllStoragePresentationContexts:
            entity.add_supported_context(str(each.abstract_syntax), _LOSSLESS_FIRST)
        handlers: list[Any] = [
            (evt.EVT_CONN_OPEN, _keep_alive),
            (evt.EVT_PDU_RECV, self._note_pdu),
            (evt.EVT_DIMSE_RECV, self._note_message),
            (evt.EVT_C_ECHO, self._echo),
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_RELEASED, self._close, [True]),
            (evt.EVT_ABORTED, self._close, [False]),
            (evt.EVT_REJECTED, lambda event: metrics.REJECTIONS.inc()),
        ]
        context = tls.context(self._rules.tls, is_server=True) if self._rules.tls else None
        server = entity.start_server((host, port), block=False, ssl_context=context, evt_handlers=handlers)
        assert server
        return server

    def _sender(self, event: evt.Event) -> _Sender:
        return self._senders.setdefault(event.assoc, _Sender())

    def _note_pdu(self, event: evt.Event) -> None:
        if isinstance(event.pdu, P_DATA_TF):
            self._sender(event).is_mid_message = True

    def _note_message(self, event: evt.Event) -> None:
        self._sender(event).is_mid_message = False

    def _has_finished(self, sender: _Sender) -> bool:
        """Some senders keep an association open for whatever comes next, and never release it."""
        silence = time.monotonic() - sender.stored_at
        return not sender.is_mid_message and silence >= _FINISHED_AFTER * self._rules.idle_seconds

    def _close(self, event: evt.Event, was_released: bool) -> None:
        sender = self._sender(event)
        self._spool.close(sender.name, was_released or self._has_finished(sender))

    def _echo(self, event: evt.Event) -> int:
        """A sender may keep its association alive with these."""
        if self._has_finished(sender := self._sender(event)):
            self._spool.close(sender.name, True)
        return SUCCESS

    def _store(self, event: evt.Event) -> int:
        status = self._spool_instance(event, sender := self._sender(event))
        sender.stored_at = time.monotonic()
        return status

    def _spool_instance(self, event: evt.Event, sender: _Sender) -> int:
        data, request = _as_file(event), cast(C_STORE, event.request)
        kind = str(request.AffectedSOPClassUID)
        try:
            header = parsing.read_header(io.BytesIO(data))
            if reason := self._reason_to_skip(header):
                metrics.INSTANCES.labels(reason).inc()
                return SUCCESS
            instance, series = digest(header.SOPInstanceUID), digest(header.StudyInstanceUID, header.SeriesInstanceUID)
            number = attributes.number_if_valid(header, "InstanceNumber")
            is_alone = stands_alone(header)
        except Exception:  # pydicom signals bad data with many unrelated types.
            metrics.INSTANCES.labels("unreadable").inc()
            # Its series is not known. It may be of the one that came before it, or of the one that follows.
            sender.unplaced.append((instance := digest(str(request.AffectedSOPInstanceUID)), kind))
            if kind in sender.last_series:
                self._spool.refuse(sender.last_series[kind], instance)
            return CANNOT_UNDERSTAND
        if not is_alone:
            for unreadable in (each for each, its_kind in sender.unplaced if its_kind == kind):
                self._spool.refuse(series, unreadable)
            sender.last_series[kind], sender.unplaced = series, []
        scan, association = (digest(series, instance), None) if is_alone else (series, sender.name)
        try:
            self._spool.add(scan, instance, None if number is None else int(number), data, association)
        except (BusyError, OSError):
            metrics.INSTANCES.labels("spool_full").inc()
            if not is_alone:
                self._spool.refuse(scan, instance)
            return OUT_OF_RESOURCES
        metrics.INSTANCES.labels("spooled").inc()
        return SUCCESS

    def _reason_to_skip(self, header: Dataset) -> str | None:
        """Why an instance is ignored. Its C-STORE still succeeds, or a forwarding archive would resend it for ever."""
        if header.get("Manufacturer") == MANUFACTURER:
            return "own_result"
        if "Rows" not in header or header.get("Modality") in ("SEG", "RTDOSE"):
            return "not_an_image"
        return None if self._rules.choose(header) else "no_rule"


def _as_file(event: evt.Event) -> bytes:
    """The data set behind a file's header. It is moved up in place, where `encoded_dataset` would copy it."""
    head, stream = bytes(128) + b"DICM" + encode_file_meta(event.file_meta), cast(C_STORE, event.request).DataSet
    assert stream
    size = stream.seek(0, io.SEEK_END)
    stream.write(head)
    with stream.getbuffer() as view:
        view[len(head) :] = view[:size]
        view[: len(head)] = head
    return stream.getvalue()


def _keep_alive(event: evt.Event) -> None:
    connection = cast(Any, event.assoc.dul.socket).socket
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
