"""The node as a Storage SCP and a Verification SCP."""

import uuid
from typing import Any
from weakref import WeakKeyDictionary

from pydicom import Dataset, uid
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, AllStoragePresentationContexts, evt
from pynetdicom.association import Association
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import ThreadedAssociationServer

from whyserve.errors import BusyError
from whyserve.imaging.dicom import attributes, parsing
from whyserve.imaging.dicom.messages import MANUFACTURER
from whyserve.pacs import metrics, tls
from whyserve.pacs.rules import Rules
from whyserve.pacs.spool import Spool, digest

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000  # PS3.4, B.2.3

# Their images are views, not slices: one that shows a finding must not be outvoted by its neighbours.
_PROJECTIONS = {"CR", "DX", "MG", "IO", "PX", "XA", "RF", "US", "OP", "XC", "ES", "GM", "DMS"}
# Where a sender offers a choice, nothing is to be compressed with loss for our sake.
_LOSSLESS_FIRST = sorted(
    ALL_TRANSFER_SYNTAXES,
    key=lambda syntax: (
        uid.UID(syntax).is_compressed,
        "Lossless" not in uid.UID(syntax).name,
        syntax != uid.ExplicitVRLittleEndian,
    ),
)


class Receiver:
    def __init__(self, rules: Rules, spool: Spool) -> None:
        self._rules, self._spool = rules, spool
        self._names: WeakKeyDictionary[Association, str] = WeakKeyDictionary()

    def start(self, ae_title: str, host: str, port: int) -> ThreadedAssociationServer:
        entity = AE(ae_title)
        entity.require_called_aet, entity.require_calling_aet = True, self._rules.allowed_callers or []
        entity.maximum_pdu_size, entity.maximum_associations = 2**20, 32
        entity.add_supported_context(Verification)
        for each in AllStoragePresentationContexts:
            entity.add_supported_context(str(each.abstract_syntax), _LOSSLESS_FIRST)
        handlers: list[Any] = [
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_RELEASED, self._close, [True]),
            (evt.EVT_ABORTED, self._close, [False]),
            (evt.EVT_REJECTED, lambda event: metrics.REJECTIONS.inc()),
        ]
        context = tls.context(self._rules.tls, is_server=True) if self._rules.tls else None
        server = entity.start_server((host, port), block=False, ssl_context=context, evt_handlers=handlers)
        assert server
        return server

    def _close(self, event: evt.Event, was_released: bool) -> None:
        self._spool.close(self._names.get(event.assoc, ""), was_released)

    def _store(self, event: evt.Event) -> int:
        data, name = event.encoded_dataset(), self._names.setdefault(event.assoc, uuid.uuid4().hex)
        try:
            header = parsing.read_header(data)
            if reason := self._reason_to_skip(header):
                metrics.INSTANCES.labels(reason).inc()
                return SUCCESS
            instance, series = digest(header.SOPInstanceUID), digest(header.StudyInstanceUID, header.SeriesInstanceUID)
            number = attributes.number_if_valid(header, "InstanceNumber")
            is_alone = header.get("Modality") in _PROJECTIONS or (
                parsing.frame_count(header) > 1 and "ConcatenationUID" not in header
            )
        except Exception:  # pydicom signals bad data with many unrelated types.
            metrics.INSTANCES.labels("unreadable").inc()
            return CANNOT_UNDERSTAND
        scan = digest(series, instance) if is_alone else series
        try:
            self._spool.add(scan, instance, None if number is None else int(number), data, None if is_alone else name)
        except (BusyError, OSError):
            metrics.INSTANCES.labels("spool_full").inc()
            self._spool.refuse(scan, name)
            return OUT_OF_RESOURCES
        metrics.INSTANCES.labels("spooled").inc()
        return SUCCESS

    def _reason_to_skip(self, header: Dataset) -> str | None:
        """These succeed, because an archive that forwards everything would otherwise send them again for ever."""
        if header.get("Manufacturer") == MANUFACTURER:
            return "own_result"
        if "Rows" not in header or header.get("Modality") in ("SEG", "RTDOSE"):
            return "not_an_image"
        return None if self._rules.choose(header) else "no_rule"
