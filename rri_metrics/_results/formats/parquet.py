"""Parquet files, whose columns keep their types."""

import pyarrow as pa
import pyarrow.parquet as pq

from rri_metrics._results import _limits
from rri_metrics._results._errors import BadFile, refusing
from rri_metrics._results._names import matching
from rri_metrics._results._query import Query
from rri_metrics._results.formats.contents import FileTable


def read_parquet(data: bytes, query: Query) -> FileTable:
    with refusing("it is a cut or damaged Parquet file", pa.ArrowException, OSError, ValueError):
        file = pq.ParquetFile(pa.BufferReader(data))
        schema, size = file.schema_arrow, file.metadata.num_rows
        _limits.check_rows(size)
        asked = {at for name in query.columns for at in matching(schema.names, name)}
        # Lists and bytes may be whole trajectories or images.
        names = [x.name for at, x in enumerate(schema) if at in asked or _is_single(x)]
        table = file.read(names, use_threads=False)
        table.validate(full=True)
    if names and len(table) != size:  # Damage can cut a column short without an error from Arrow.
        raise BadFile(f"it is a damaged Parquet file: {len(table):,} of {size:,} rows are there.")
    for name, index in _range_index(schema, size).items():
        table = table.append_column(name, pa.array(index, pa.int64()))
    return FileTable("Parquet", table)


def count_parquet_rows(path: str) -> int:
    """0 for a file that cannot tell."""
    try:
        with open(path, "rb") as file:  # Arrow would take `a://b` for an address.
            return int(pq.read_metadata(file).num_rows)
    except (pa.ArrowException, OSError, UnicodeError):
        return 0


def _is_single(column: pa.Field) -> bool:
    kind = column.type
    is_bulk = pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
    return not is_bulk and not column.name.startswith("__index_level_")


def _range_index(schema: pa.Schema, size: int) -> dict[str, range]:
    """Of an evenly spaced index, pandas saves no column: only its name and range."""
    try:
        (index,) = schema.pandas_metadata["index_columns"]
        name, values = index["name"], range(index["start"], index["stop"], index["step"])
    except (LookupError, TypeError, ValueError):
        return {}
    # Tools that filter rows keep that description as it was.
    fits = isinstance(name, str) and name not in schema.names and len(values) == size
    return {name: values} if fits else {}
