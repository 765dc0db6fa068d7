"""Each file format as numbered rows of text cells, so that one loop can check them all."""

import csv
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from operator import itemgetter
from typing import Any, NamedTuple

from rri_metrics._extras import needs_extra
from rri_metrics.compare._cells import BadFile, trim
from rri_metrics.compare._tidy import some

_HEADER_LINES = 100

Rows = Iterator[tuple[int, Sequence[str]]]


class Source(NamedTuple):
    rows: Rows
    size: int
    place: str = "line"
    separator: str | None = None


def text_source(lines: Iterator[str], size: int, names: Sequence[str]) -> Source:
    """JSON lines, or delimited text whose header is the first line that has all `names`."""
    head = list(islice(lines, _HEADER_LINES))
    first = next(filter(None, map(trim, head)), None)
    if first is None:
        raise BadFile("it is empty.")
    if re.match(r'\{\s*("|\}|$)', first):
        return Source(_json_rows(chain(head, lines), names), size)
    if re.match(r"\[\s*(\{|$)", first):
        raise BadFile(
            "it is one JSON array, not one object per line. From pandas, save it with "
            "`to_json(orient='records', lines=True)`."
        )
    declared = re.fullmatch(r'"?sep=(.)"?[,;\t ]*\n?', head[0], re.IGNORECASE)
    # The limit guards memory, and the file is in memory already.
    csv.field_size_limit(2**31 - 1)
    readings = (
        _reading(head, start, separator)
        for start in range(len(head))
        for separator in (declared[1] if declared else ",;\t|")
    )
    number, separator, header = max(readings, key=lambda reading: _resemblance(reading[2], names))
    if not _resemblance(header, names)[0] and any(line.startswith('{"') for line in head):
        return Source(_json_rows(chain(head, lines), names), size)
    body = chain(head[number:], lines)
    rows = _delimited_rows(body, number, separator, header, _positions(header, names, number))
    return Source(rows, size, separator=separator)


def parquet_source(data: bytes, names: Sequence[str]) -> Source:
    with needs_extra("report"):
        import pyarrow as pa
        import pyarrow.parquet as pq

    def column(name: str) -> Iterator[str]:
        if name in ranges:
            return map(str, ranges[name])
        batches = file.iter_batches(columns=[name], use_threads=False)
        return (_cell(value, name) for batch in batches for value in batch[name].to_pylist())

    def rows() -> Rows:
        try:
            # Damage can cut a column short without an error from Arrow.
            cells = zip(*map(column, wanted), strict=True)
            yield from zip(range(1, size + 1), cells, strict=True)
        except (pa.ArrowException, OSError, ValueError) as error:
            raise BadFile(f"it is a damaged Parquet file: {error}") from None

    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        stored, size = file.schema_arrow.names, file.metadata.num_rows
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise BadFile(f"it is a cut or damaged Parquet file: {error}") from None
    ranges = _range_index(file.schema_arrow, size)
    header = [*stored, *ranges]
    wanted = [header[position] for position in _positions(header, names)]
    return Source(rows(), size, place="row")


def _range_index(schema: Any, size: int) -> dict[str, range]:
    """Of an evenly spaced index, pandas saves no column: only its name and range."""
    try:
        (index,) = schema.pandas_metadata["index_columns"]
        name, values = index["name"], range(index["start"], index["stop"], index["step"])
    except (LookupError, TypeError, ValueError):
        return {}
    # Tools that filter rows keep that description as it was.
    fits = isinstance(name, str) and name not in schema.names and len(values) == size
    return {name: values} if fits else {}


def _reading(head: list[str], start: int, separator: str) -> tuple[int, str, list[str]]:
    """The row after `start` lines: the number of its last line, `separator`, and its cells."""
    reader = csv.reader(head[start:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        cells = next(reader)
    except csv.Error:  # A title may hold a stray quote, which must not swallow the header.
        reader = csv.reader([head[start]], delimiter=separator, skipinitialspace=True)
        cells = next(reader)
    return start + reader.line_num, separator, cells


def _delimited_rows(
    lines: Iterable[str], above: int, separator: str, header: list[str], positions: list[int]
) -> Rows:
    width = max(index for index, name in enumerate(header, 1) if trim(name))
    pick, last = itemgetter(*positions), positions[-1]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    following, first_line, first_length = above + 1, 0, 0
    try:
        for cells in reader:
            line, following = following, above + reader.line_num + 1
            if not "".join(cells).strip():
                continue
            # Files that were joined end to end repeat their header.
            if cells[last : last + 1] == [header[last]] and _bare(cells) == _bare(header):
                continue
            if len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
                raise _miscounted(cells, line, width, "the header")
            # All rows may end in a spare separator. If only some do, their cells may have shifted.
            if len(cells) != first_length:
                if not first_line:
                    first_line, first_length = line, len(cells)
                elif max(len(cells), first_length) > len(header):
                    raise _miscounted(cells, line, first_length, f"line {first_line}")
            yield line, pick(cells)
    except csv.Error as error:
        raise BadFile(f"a quote is misplaced or never closed ({error}).", following) from None


def _bare(cells: list[str]) -> list[str]:
    # Behind a byte order mark, the reader takes quotes for text.
    return [trim(cell).strip('"') for cell in cells]


def _miscounted(cells: list[str], line: int, count: int, like: str) -> BadFile:
    hint = " A cell that holds the separator needs quotes." * (len(cells) > count)
    got = f"{len(cells)}: {some(cells, 8)}.{hint}"
    return BadFile(f"expected {count} cells, as in {like}, got {got}", line)


def _json_rows(lines: Iterable[str], names: Sequence[str]) -> Rows:
    # Numbers stay as they were written: they may be labels.
    decode = json.JSONDecoder(parse_int=str, parse_float=str).decode
    *labels, score = names
    scored = False

    @lru_cache(maxsize=1024)
    def keys_among(keys: tuple[str, ...]) -> list[str]:
        # A record without the score is one with a missing score.
        wanted = names if _matches(keys, score) else labels
        return [keys[position] for position in _positions(keys, wanted)]

    for line, text in enumerate(lines, 1):
        if not (text := trim(text)):
            continue
        try:
            record = decode(text)
            if not isinstance(record, dict):
                raise BadFile(f"got {text[:40]!r}, not a JSON object.")
            cells = [_cell(record[key], key) for key in keys_among(tuple(record))]
        except (json.JSONDecodeError, RecursionError) as error:
            cause = getattr(error, "msg", "too deeply nested")
            raise BadFile(
                f"expected one JSON object per line, got {text[:60]!r} ({cause}).", line
            ) from None
        except BadFile as error:
            raise BadFile(error.cause, line, error.column) from None
        scored |= len(cells) == len(names)
        yield line, cells if len(cells) == len(names) else [*cells, ""]
    if not scored:
        _positions(list(record), [score])


def _cell(value: object, key: str) -> str:
    if isinstance(value, list | dict):
        raise BadFile(f"expected one value, got a {type(value).__name__}.", column=key)
    if isinstance(value, bytes):  # Some Parquet writers do not mark text as text.
        return value.decode(errors="backslashreplace")
    return "" if value is None or value != value else str(value)


def _gist(name: str) -> str:
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", trim(name)).casefold())


def _matches(header: Sequence[str], name: str) -> list[int]:
    """Where `name` is: spelled exactly, or else in any letter case and spacing."""
    exact = [index for index, cell in enumerate(header) if trim(cell) == name]
    return exact or [index for index, cell in enumerate(header) if _gist(cell) == _gist(name)]


def _resemblance(cells: Sequence[str], names: Sequence[str]) -> tuple[int, int]:
    """How much a line looks like the header. Of those that lack names, a wide one is likelier."""
    found = len(set(map(_gist, cells)) & set(map(_gist, names)))
    return found, 0 if found == len(names) else len(cells)


def _positions(header: Sequence[str], names: Sequence[str], line: int | None = None) -> list[int]:
    positions = []
    for name in names:
        found = _matches(header, name)
        if len(found) != 1:
            raise BadFile(
                f"expected one column {name!r}, got {len(found) or 'none'} among "
                f"{some(header, 30)}. See --help for the options that name columns.",
                line,
            )
        if found[0] in positions:
            raise BadFile(f"expected each option to name another column, got {name!r} twice.")
        positions += found
    return positions
