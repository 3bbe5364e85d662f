"""DICOM files. A helper process does the parsing: see `images/dicom`."""

from collections.abc import Sequence
from functools import cached_property

from whyserve.images.dicom import helpers
from whyserve.images.dicom.calls import call, checked
from whyserve.images.dicom.messages import FileLayout, Message, unpack_image
from whyserve.images.image import Image
from whyserve.images.readers.base import Images, Reader, ReadOptions


class DicomReader(Reader):
    def __init__(self, data: bytes, options: ReadOptions) -> None:
        self._data, self._frame = data, options.frame if isinstance(options.frame, int) else None
        self._options = {"options": vars(options) | {"frame": self._frame, "abandoned": None}}
        self._decoded: dict[int, Image] = {}

    @property
    def count(self) -> int:
        return self._count

    @cached_property
    def _count(self) -> int:
        """The call that counts the frames also decodes a lone or chosen one, so that the file is parsed once."""
        answer = call("first", self._options, self._file)
        if answer.blocks:
            self._decoded[self._frame or 0] = unpack_image(answer)
        return answer.fields["count"]

    def layout(self) -> FileLayout | None:
        """Where the file's frames lie. None for an object that is no image."""
        fields = call("layout", self._options, self._file).fields
        return fields["layout"] and FileLayout(**fields["layout"])

    def images(self, numbers: Sequence[int]) -> Images:
        if list(numbers) == list(self._decoded):
            yield self._decoded.pop(numbers[0])
            return
        with helpers.borrowed() as helper:
            for done, number in enumerate(numbers):
                asked = {"verb": "decode", "number": number, "is_kept": done > 0, "keep": done + 1 < len(numbers)}
                image = unpack_image(checked(helper(Message(asked | self._options, []), self._file)))
                try:
                    yield image
                except GeneratorExit:
                    if asked["keep"]:
                        helper(Message({"verb": "forget"}, []))
                    raise

    def _file(self, number: int) -> bytes:
        return self._data


READER = DicomReader
