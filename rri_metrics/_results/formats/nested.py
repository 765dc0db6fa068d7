"""Nested objects and lists as the rows of a table, by one rule.

Keys join with `/`. A list that holds or leads to a wanted name becomes rows. Such lists of one
object go side by side, and its single values repeat.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rri_metrics._results import _limits
from rri_metrics._results._cells import Cells, as_cell, text_cells
from rri_metrics._results._errors import BadFile, NoRows
from rri_metrics._results._names import find_column, gist, matching, role_of, spelled
from rri_metrics._results._query import Query
from rri_metrics._results.formats.contents import RunConfig, configure

Record: TypeAlias = dict[str, object]
_Lists: TypeAlias = dict[str, list[object]]

_BATCH = 10_000


class Unnested(NamedTuple):
    cells: pa.Table
    records: np.ndarray  # The position of the record that each row came from.
    rowless: int  # How many records gave no row, since their lists are empty.
    config: RunConfig  # The unwanted values that are the same in all rows.
    lists: dict[str, Cells]  # When no score is wanted: the values in lists, by name.


class _Level(NamedTuple):
    """Some records, split into their single values and their lists."""

    size: int
    singles: dict[str, Cells]
    lists: dict[int, _Lists]  # By record, for those that have any.


def unnest(records: Iterable[Record], query: Query, *, is_table: bool) -> Unnested:
    """In a table, the plain keys of the records stay columns even if they never change."""
    top = _level(records)
    in_lists: _Lists = defaultdict(list)
    for lists in top.lists.values():
        _collect(lists, "", in_lists)
    if not query.scores:
        values = {name: text_cells(items) for name, items in in_lists.items()}
        return Unnested(pa.table(top.singles), np.arange(top.size), 0, {}, values)
    if not top.size:
        raise NoRows("it has no rows of scores.")
    names = list(dict.fromkeys([*top.singles, *in_lists]))
    wanted = _wanted(names, query)
    settings = {
        name: cells[0].as_py()
        for name, cells in top.singles.items()
        if name not in wanted and ("/" in name or not is_table) and _is_constant(cells)
        if name not in in_lists and not query.wide
    }
    top = top._replace(singles={x: cells for x, cells in top.singles.items() if x not in settings})
    columns, rows = _rows(top, wanted)
    _join_spellings(columns, wanted)
    short = _short_names([*columns, *settings], wanted, query)
    table = pa.table(list(columns.values()), [short[name] for name in columns])
    config = configure({}, {short[name]: value for name, value in settings.items()})
    return Unnested(table, rows, top.size - len(np.unique(rows)), config, {})


def _wanted(names: Sequence[str], query: Query) -> list[str]:
    """The full names of what is asked for. A label may come from the path instead."""
    for name in query.scores if query.needs_scores else []:
        find_column(names, name)  # Raises, and lists the names in all lists too.
    if query.step is not None:
        find_column(names, query.step)
    wanted = []
    for name in query.columns:
        find = spelled if name in query.placeholders else matching
        wanted += [names[at] for at in find(names, name)]
    if query.wide:
        wanted += [name for name in names if query.wide.match(name)]
    return wanted


def _level(records: Iterable[Record]) -> _Level:
    """Single values go to Arrow batch by batch, where they take a fraction of the memory."""
    tables, size = [], 0
    lists: dict[int, _Lists] = {}
    records = iter(records)
    while batch := list(islice(records, _BATCH)):
        columns: defaultdict[str, list[object]] = defaultdict(lambda: [None] * len(batch))
        if _are_plain_rows(batch):
            columns.update({name: [record[name] for record in batch] for name in batch[0]})
        else:
            for row, record in enumerate(batch):
                for name, value in _leaves(record, ""):
                    if isinstance(value, list):
                        lists.setdefault(size + row, {})[name] = value
                    else:
                        columns[name][row] = value
        # A column that no key can name gives the table its length.
        cells = {"": pa.nulls(len(batch))} | {x: text_cells(columns[x]) for x in columns if x}
        tables.append(pa.table({str(as_cell(name)): own for name, own in cells.items()}))
        size += len(batch)
        _limits.check_rows(size)
    if not tables:
        return _Level(0, {}, {})
    table = pa.concat_tables(tables, promote_options="default")
    return _Level(size, {name: table[name] for name in table.column_names if name}, lists)


def _are_plain_rows(records: Sequence[Record]) -> bool:
    """Whether all have the same keys and no nesting, so can be taken a column at a time."""
    keys = records[0].keys()
    same_keys = all(record.keys() == keys for record in records)
    return same_keys and _is_flat([value for record in records for value in record.values()])


def _leaves(record: Mapping[str, object], prefix: str) -> Iterator[tuple[str, object]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}/")
        else:
            yield prefix + key, value


def _collect(value: object, name: str, found: _Lists) -> None:
    """Add each single value within `value` to `found`, under its full name."""
    if isinstance(value, dict):
        for key, item in value.items():
            _collect(item, f"{name}/{key}" if name else key, found)
    elif not isinstance(value, list):
        found[name].append(value)
    elif _is_flat(value):
        found[name] += value
    else:
        for item in value:
            _collect(item, name, found)


def _is_flat(items: list[object]) -> bool:
    return not {dict, list} & set(map(type, items))


def _is_constant(cells: Cells) -> bool:
    return not cells.null_count and len(pc.unique(cells)) == 1


def _rows(level: _Level, wanted: Collection[str]) -> tuple[dict[str, Cells], np.ndarray]:
    """The columns once all wanted lists are rows, and the record that each row came from."""
    chosen = {row: _side_by_side(lists, wanted) for row, lists in level.lists.items()}
    if not any(chosen.values()):
        return dict(level.singles), np.arange(level.size)
    counts = np.ones(level.size, int)
    for row, lists in chosen.items():
        counts[row] = min(map(len, lists.values()), default=1)
    _limits.check_rows(int(counts.sum()))
    items = (item for row in range(level.size) for item in _items(chosen.get(row, {})))
    columns, rows = _rows(_level(items), wanted)
    rows = np.repeat(np.arange(level.size), counts)[rows]
    repeated = {name: cells.take(rows) for name, cells in level.singles.items()}
    for name in repeated.keys() & columns.keys():  # A list in some records, and single in others.
        columns[name] = pc.coalesce(columns[name], repeated[name])
    return repeated | columns, rows


def _side_by_side(lists: _Lists, wanted: Collection[str]) -> _Lists:
    """The lists of one record that become rows."""
    needed = {x: items for x, items in lists.items() if any(_is_within(y, x) for y in wanted)}
    lengths = {len(items): name for name, items in needed.items()}
    if len(lengths) > 1:
        (one, first), (other, second), *_ = lengths.items()
        raise BadFile(
            f"expected lists of one length side by side, got {one:,} items in {first!r} and "
            f"{other:,} in {second!r}."
        )
    # A list that is as long, and in the same object, may tell the rows apart.
    parents = set(map(_parent, needed))
    return needed | {
        name: items
        for name, items in lists.items()
        if len(items) in lengths and _parent(name) in parents and _is_flat(items)
    }


def _items(lists: _Lists) -> Iterator[Record]:
    """A record for each position in the lists. Without lists, one empty record."""
    if not lists:
        return iter([{}])
    return (dict(zip(lists, items, strict=True)) for items in zip(*lists.values(), strict=True))


def _is_within(name: str, outer: str) -> bool:
    return f"{name}/".startswith(f"{outer}/")


def _parent(name: str) -> str:
    return name.rpartition("/")[0]


def _join_spellings(columns: dict[str, Cells], wanted: Collection[str]) -> None:
    """Records that spell a wanted key in another letter case still have it."""
    for name in wanted:
        for other in [x for x in columns if x != name and gist(x) == gist(name)]:
            if name not in columns or other in wanted:
                continue
            both = pc.and_(columns[name].is_valid(), columns[other].is_valid())
            if not pc.any(both).as_py():
                columns[name] = pc.coalesce(columns[name], columns.pop(other))


def _short_names(names: Sequence[str], wanted: Collection[str], query: Query) -> dict[str, str]:
    """The other keys of an object on the way to a score go by their own names.

    So `results/policy` beside `results/return` is the policy, and `config/policy` is not.
    """
    lasts = [name.rpartition("/")[2] for name in names]
    taken = {gist(name) for name in (*names, *query.columns)}
    short = {}
    for name, last in zip(names, lasts, strict=True):
        is_on_the_way = name not in wanted and any(_is_within(x, _parent(name)) for x in wanted)
        is_clear = is_on_the_way and lasts.count(last) == 1 and gist(last) not in taken
        short[name] = last if is_clear and role_of(last) != "step" else name
    return short
