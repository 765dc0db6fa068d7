"""Notice an extra that no environment reports."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any


class UnseenExtras:
    """A misspelt `success` would be a success rate of 0, so the first finished episode warns."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = list(names)

    def check(self, extras: Mapping[str, tuple[Any, Any]], ended: Any) -> None:
        """Take one step's `(values, valid_mask)` for each extra, and where episodes ended."""
        self._names = [name for name in self._names if not extras[name][1].any()]
        if self._names and ended.any():
            names, self._names = self._names, []
            warnings.warn(
                f"An episode has ended, and no `info` has held {names} yet. If that is misspelt, "
                "its `sum` or `any` stays 0 and its other reductions NaN.",
                stacklevel=3,
            )
