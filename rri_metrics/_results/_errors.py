"""Errors that learn their place on the way up: first the cell, then the line, then the file."""

from collections.abc import Iterator
from contextlib import contextmanager

from rri_metrics._notes import Option, Refusal


class BadCell(Exception):
    """What is wrong with the cell in `row` of a column. The parts are those of a `Note`."""

    def __init__(self, row: int, *parts: str | Option) -> None:
        super().__init__(*parts)
        self.row = row


class BadFile(Exception):
    """What is wrong with a file. `place` is where in it, as in "line 7, column 'return'"."""

    def __init__(self, *parts: str | Option, place: str = "") -> None:
        super().__init__(*parts)
        self.place = place


class NoRows(BadFile):
    """The file is sound, but nothing has been written below its header."""


@contextmanager
def refusing(cause: str, *kinds: type[Exception]) -> Iterator[None]:
    """Turn these kinds of a library's errors into a `BadFile`."""
    try:
        yield
    except (BadFile, MemoryError):
        raise
    except kinds as error:
        raise BadFile(f"{cause}: {str(error).rstrip('.')}.") from None


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Turn a `BadFile` within the block into the error that users see."""
    try:
        yield
    except BadFile as error:
        where = f"{path}, {error.place}" if error.place else path
        raise Refusal(f"{where}: ", *error.args) from None
