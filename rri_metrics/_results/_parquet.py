"""Parquet files."""

from collections.abc import Iterator, Sequence
from typing import Any

from rri_metrics._extras import needs_extra
from rri_metrics._results._cells import BadFile
from rri_metrics._results._source import Cells, Source, as_cell


def parquet_source(data: bytes) -> Source:
    with needs_extra("report"):
        import pyarrow as pa
        import pyarrow.parquet as pq

    def column(name: str) -> Iterator[str]:
        if name in ranges:
            return map(str, ranges[name])
        batches = file.iter_batches(columns=[name], use_threads=False)
        return (as_cell(value) for batch in batches for value in batch[name].to_pylist())

    def rows(positions: Sequence[int]) -> Cells:
        try:
            # Damage can cut a column short without an error from Arrow.
            cells = zip(*(column(header[position]) for position in positions), strict=True)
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
    return Source("Parquet", header, rows, size, place="row")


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
