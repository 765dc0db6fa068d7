"""The columns of one table, each parsed once, with errors that name their place."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc

from rri_metrics._results._cells import Cells, as_labels, as_mask, as_text, first_row, trim
from rri_metrics._results._errors import BadCell, BadFile
from rri_metrics._results._names import find_column, role_of
from rri_metrics._results._numbers import as_numbers, numbers_if_all
from rri_metrics._results.formats.contents import HEADER, FileTable
from rri_metrics._roles import is_unnamed


class TableColumns:
    """A column is taken by `take` or `use`, and then parsed by its position."""

    def __init__(self, table: FileTable, decimal: str | None) -> None:
        self.names = [trim(name) for name in table.cells.column_names]
        self.size = len(table.cells)
        self._table, self._decimal = table, decimal
        self._cells = table.cells.columns
        self._used: set[int] = set()

    def find(self, name: str, hint: str = "") -> int:
        return find_column(self.names, name, self._table.place(HEADER), hint)

    def take(self, name: str, hint: str = "") -> int:
        """Find a column that has no other use."""
        if (at := self.find(name, hint)) in self._used:
            raise BadFile(f"expected each option to name another column, got {name!r} twice.")
        self.use(at)
        return at

    def use(self, at: int) -> None:
        self._used.add(at)

    def unused(self) -> dict[int, str]:
        """Those that have a name."""
        named = ((at, name) for at, name in enumerate(self.names) if not is_unnamed(name))
        return {at: name for at, name in named if at not in self._used}

    def labels(self, at: int, *, may_be_empty: bool = False) -> Cells:
        labels = as_labels(self._cells[at])
        if labels.null_count and not may_be_empty:
            cause = "expected a label, got none. Fill it in, or remove a row of totals or units."
            raise self.error(at, first_row(labels.is_null()) or 0, cause)
        return labels

    def numbers(self, at: int) -> Cells:
        with self._placed([at]):
            return as_numbers(self._cells[at], self._table.separator, self._decimal)

    def numbers_of_one_kind(self, positions: Sequence[int]) -> list[Cells]:
        """These columns must agree on their decimal mark."""
        if self._table.separator is None:
            return [self.numbers(at) for at in positions]
        cells = pa.chunked_array([x for at in positions for x in self._cells[at].chunks])
        with self._placed(positions):
            numbers = as_numbers(cells, self._table.separator, self._decimal)
        return [numbers.slice(index * self.size, self.size) for index in range(len(positions))]

    def steps(self, at: int, scores: Sequence[Cells]) -> Cells:
        """Numbers that must be finite in every row with a score."""
        steps = self.numbers(at)
        is_finite = as_mask(pc.is_finite(steps))
        if is_finite.all():
            return steps
        for own in scores:
            row = first_row(pc.and_not(pc.invert(pc.is_nan(own)), is_finite))
            if row is not None:
                raise self.error(at, row, "expected a finite number beside the score.")
        return pc.if_else(is_finite, steps, None)

    def other(self, at: int) -> Cells:
        """A column that nobody asked for, as labels, numbers or text. This never fails."""
        if role_of(self.names[at]) not in (None, "step"):
            return self.labels(at, may_be_empty=True)
        cells = self._cells[at]
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        if not pa.types.is_temporal(cells.type):
            numbers = numbers_if_all(cells, self._table.separator, self._decimal)
            if numbers is not None:
                return numbers
        return as_text(cells)

    def error(self, at: int, row: int, cause: str) -> BadFile:
        return BadFile(cause, place=self._place(at, row))

    def _place(self, at: int, row: int) -> str:
        return ", ".join(filter(None, [self._table.place(row), f"column {self.names[at]!r}"]))

    @contextmanager
    def _placed(self, positions: Sequence[int]) -> Iterator[None]:
        """For cells that are those of the columns at `positions`, end to end."""
        try:
            yield
        except BadCell as error:
            index, row = divmod(error.row, self.size)
            raise BadFile(*error.args, place=self._place(positions[index], row)) from None
