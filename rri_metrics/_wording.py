"""Lists and counts as messages spell them."""

from collections.abc import Collection
from itertools import islice


def some(labels: Collection[object], most: int = 5) -> str:
    """The first few labels, for a message."""
    shown = ", ".join(repr(str(label)) for label in islice(labels, most))
    return shown if len(labels) <= most else f"{shown} and {len(labels) - most:,} more"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
