"""What a process has written to its standard output and error."""

import codecs

from harness.execution.streams import BoundedText
from harness.limits import KIB
from harness.masking.masker import Masker


class ProcessOutput:
    """Takes bytes in pieces, which may split a character or a secret. Masks them before any are cut."""

    def __init__(self, masker: Masker) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._masked = masker.stream()
        self._text = BoundedText(256 * KIB)

    def write(self, data: bytes) -> None:
        self._text.write(self._masked.feed(self._decoder.decode(data)))

    def finish(self) -> None:
        """Add what was held back because it might have been the start of a secret."""
        self._text.write(self._masked.flush())

    def text(self) -> str:
        return self._text.text()
