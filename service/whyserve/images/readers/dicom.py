"""DICOM files. A helper process does the parsing: see `images/dicom`."""

from collections.abc import Sequence
from functools import cached_property

from whyserve.images.dicom import helpers
from whyserve.images.dicom.calls import call, checked
from whyserve.images.dicom.messages import FileLayout, Message, unpack_image
from whyserve.images.image import Image
from whyserve.images.readers.base import Images, Reader, ReadOptions

_HEAD = 2**22  # bytes, which hold nearly any header


class DicomReader(Reader):
    def __init__(self, data: bytes, options: ReadOptions) -> None:
        self._data, self._frame = data, options.frame if isinstance(options.frame, int) else None
        self._options = {"options": vars(options) | {"frame": self._frame}}
        self._decoded: dict[int, Image] = {}

    @property
    def count(self) -> int:
        return self._count

    @cached_property
    def _count(self) -> int:
        """The call that counts the frames also decodes a lone or chosen one, so that the file is parsed once."""
        answer = call("first", self._options, [self._data])
        if answer.blocks:
            self._decoded[self._frame or 0] = unpack_image(answer)
        return answer.fields["count"]

    def layout(self) -> FileLayout | None:
        """Where the file's frames lie. None for an object that is no image."""
        fields = call("layout", {**self._options, "is_cut": len(self._data) > _HEAD}, [self._data[:_HEAD]]).fields
        if "layout" not in fields:
            fields = call("layout", {**self._options, "is_cut": False}, [self._data]).fields
        return fields["layout"] and FileLayout(**fields["layout"])

    def images(self, numbers: Sequence[int]) -> Images:
        if list(numbers) == list(self._decoded):
            yield self._decoded.pop(numbers[0])
            return
        with helpers.borrowed() as helper:
            for done, number in enumerate(numbers):
                asked = {"verb": "decode", "number": number, "keep": done + 1 < len(numbers), **self._options}
                image = unpack_image(checked(helper(Message(asked, [] if done else [self._data]))))
                try:
                    yield image
                except GeneratorExit:
                    if asked["keep"]:
                        helper(Message({"verb": "forget"}, []))
                    raise


READER = DicomReader
