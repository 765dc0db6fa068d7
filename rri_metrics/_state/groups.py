"""Moments by group, and the rows whose group cannot be read without waiting for their device."""

from dataclasses import dataclass

from rri_metrics._state.accumulator import Bundle
from rri_metrics._state.moments import Moments
from rri_metrics._state.rows import Rows
from rri_metrics._typing import Self

_AT_ONCE = 8


@dataclass(frozen=True, eq=False)
class GroupedState(Bundle):
    """Every sample is in `overall`, and also in either `groups` or `waiting`."""

    overall: Moments
    groups: Moments  # keyed by (label, key)
    waiting: Rows  # a row per sample, labelled by its group and by its mask under each key

    def merge(self, *others: Self) -> Self:
        """A few at a time: `Moments` pads each key to the most parts that any key is in."""
        parts = [self, *others]
        while len(parts) > 1:
            starts = range(0, len(parts), _AT_ONCE)
            parts = [Bundle.merge(*parts[start : start + _AT_ONCE]) for start in starts]
        return parts[0]
