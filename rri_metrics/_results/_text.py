"""The bytes of a file as lines of text."""

import codecs
import io
from collections.abc import Iterator
from itertools import chain

from rri_metrics._results._cells import BadFile

_PIECE = 2**24
# UTF-32 comes first: its little-endian mark starts like that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


class Text:
    """A text file, which can be read more than once."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.encoding = _encoding(data)
        self.bytes = len(data)
        self.breaks = max(data.count(b"\n"), data.count(b"\r"))

    def raw_lines(self) -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(self._data), self.encoding)

    def lines(self) -> Iterator[str]:
        """Raises at a stretch of NULs, which is what a crash leaves of data that was not saved."""
        return _without_holes(self.raw_lines()) if 0 in self._data else self.raw_lines()


def _without_holes(lines: Iterator[str]) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        line, hole, rest = line.partition("\0\0")
        if hole and any(text.strip("\0\n ") for text in chain([rest], lines)):
            cause = (
                "it has a stretch of NUL characters, as after a crash, so data is missing there."
            )
            raise BadFile(cause, number)
        # A single one is padding, like a zero-width space. Python 3.10's `csv` refuses it.
        yield line.removesuffix("\0").replace("\0", "\u200b") + "\n" * rest.endswith("\n")


# Add no guess here. These few stay because their behaviour is released, and because
# charset-normalizer and chardet both misread or refuse small files that they get right.
def _encoding(data: bytes) -> str:
    candidates = [name for mark, name in _MARKS.items() if data.startswith(mark)][:1]
    if not candidates:
        # UTF-16 without a mark: Latin letters leave every other byte zero.
        head = data[:400]
        even, odd = head[::2].count(0), head[1::2].count(0)
        wide = abs(even - odd) > len(head) / 8
        candidates = ["utf-16-be" if even > odd else "utf-16-le"] if wide else ["utf-8", "cp1252"]
    for encoding in candidates:
        pieces = (data[start : start + _PIECE] for start in range(0, len(data), _PIECE))
        try:
            for _ in codecs.iterdecode(pieces, encoding):
                pass
        except UnicodeError:
            continue
        return encoding
    raise BadFile(f"it is not text in {' or '.join(candidates)}. Save it as UTF-8.")
