"""Lists and counts as messages spell them."""

from collections.abc import Callable, Collection
from itertools import islice


def some(labels: Collection[object], most: int = 5) -> str:
    """The first few labels, for a message."""
    return listed(labels, ", ", most, lambda label: repr(str(label)))


def listed(
    items: Collection[object], separator: str, most: int = 5, spell: Callable[[object], str] = str
) -> str:
    """The first few items, and how many more there are."""
    shown = separator.join(map(spell, islice(items, most)))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
