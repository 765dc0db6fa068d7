"""Parse the wanted columns of one table."""

import math
import re
from array import array
from collections.abc import Callable, Iterable, MutableSequence, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from rri_metrics._results import _limits
from rri_metrics._results._cells import BadFile, Labels, Numbers, trim
from rri_metrics._results._feedback import Feedback
from rri_metrics._results._paths import Pattern
from rri_metrics._results._source import Source, find_column, matching
from rri_metrics._wording import some

_BATCH = 256
_UNNAMED = r"|Unnamed: \d+"  # The second is what pandas makes of the first.

Parser = Callable[[Sequence[str], Sequence[int]], Iterable[float]]  # Of cells and their lines.
Values = MutableSequence[Any]


class Columns:
    """`labels`, `filled`, `scores` and `steps` return an empty array, which `read` fills."""

    def __init__(self, source: Source, decimal: str | None) -> None:
        self._source, self._decimal = source, decimal
        self._columns: list[tuple[int, Parser, Values]] = []
        self._numbers: dict[str, Numbers] = {}
        self._scores: list[Values] = []
        self._steps: list[tuple[str, Values, Values]] = []  # With the lines that lack a step.

    def matching(self, name: str) -> list[int]:
        """The positions of the unused columns of that name."""
        return [at for at in matching(self._source.header, name) if at not in self._in_use()]

    def unused(self) -> dict[str, int]:
        names = enumerate(map(trim, self._source.header))
        return {name: at for at, name in names if name and at not in self._in_use()}

    def find(self, name: str, hint: str = "") -> int:
        hint = f" See --help for the options that name columns.{hint}"
        return find_column(self._source.header, name, self._source.header_line, hint)

    def find_unused(self, name: str, hint: str = "") -> int:
        if (position := self.find(name, hint)) in self._in_use():
            raise BadFile(f"expected each option to name another column, got {name!r} twice.")
        return position

    def find_wide(self, pattern: Pattern) -> dict[int, dict[str, str]]:
        """The labels of each unused column whose name fits `pattern`."""
        header, used = self._source.header, self._in_use()
        found: dict[int, dict[str, str]] = {}
        seen = set()
        for position, name in enumerate(map(trim, header)):
            if position in used or re.fullmatch(_UNNAMED, name):
                continue
            if labels := pattern.match(name):
                if name in seen:
                    self.find(name)  # Raises, and says how many there are.
                seen.add(name)
                found[position] = labels
        if not found:
            cause = f"expected columns like {pattern.text!r}, got none among {some(header, 30)}."
            raise BadFile(cause, self._source.header_line)
        return found

    def labels(self, position: int, labels: Labels) -> Values:
        return self._add(position, lambda cells, _: map(labels.__getitem__, cells), "i")

    def filled(self, position: int) -> Values:
        return self._add(position, lambda cells, _: map(bool, map(trim, cells)), "b")

    def scores(self, position: int, name: str) -> Values:
        """Columns of one `name` must agree on their decimal mark."""
        self._scores.append(self._add(position, partial(map, self._parser(name)), "d"))
        return self._scores[-1]

    def steps(self, position: int, name: str) -> Values:
        """Numbers that must be finite in every row with a score."""
        parse, gaps = self._parser(name), array("q")

        def parse_step(cell: str, line: int) -> float:
            if not math.isfinite(step := parse(cell, line)):
                gaps.append(line)
                return math.nan
            return step

        steps = self._add(position, partial(map, parse_step), "d")
        self._steps.append((name, steps, gaps))
        return steps

    def read(self, rows_before: int, copies: int, feedback: Feedback) -> None:
        """Each row counts `copies` times towards the limit."""
        _limits.check_rows(rows_before + copies * self._source.size)
        rows, count = self._source.rows([position for position, *_ in self._columns]), 0
        while batch := list(islice(rows, _BATCH)):
            lines, by_row = zip(*batch, strict=True)
            by_column = zip(*by_row, strict=True)
            for (position, parse, values), cells in zip(self._columns, by_column, strict=True):
                try:
                    values.extend(parse(cells, lines))
                except BadFile as error:
                    name = trim(self._source.header[position])
                    raise BadFile(error.cause, lines[len(values) - count], name) from None
            count += len(batch)
            _limits.check_rows(rows_before + copies * count)
            feedback.reached(count, self._source.size)
        for numbers in self._numbers.values():
            numbers.check()
        for name, steps, gaps in self._steps:
            lacking = np.flatnonzero(np.isnan(steps))
            for scores in self._scores:
                if (scored := ~np.isnan(np.asarray(scores)[lacking])).any():
                    line = gaps[int(scored.argmax())]
                    raise BadFile("expected a finite number beside the score.", line, name)

    def _parser(self, name: str) -> Callable[[str, int], float]:
        numbers = Numbers(name, self._decimal, self._source.separator)
        return self._numbers.setdefault(name, numbers).parse

    def _add(self, position: int, parser: Parser, typecode: str) -> Values:
        values = array(typecode)
        self._columns.append((position, parser, values))
        return values

    def _in_use(self) -> set[int]:
        return {position for position, *_ in self._columns}
