"""How much is read. Past a limit, reading stops before the slow part."""

from rri_metrics._results._errors import BadFile

FILES = 100_000
BYTES = 2 * 10**9
ROWS = 20 * 10**6
# Of a workbook, unpacked, or a JSON document. Their libraries build objects many times that size.
DOCUMENT_BYTES = 200 * 10**6
# The header of a table is among this many first lines.
HEADER_LINES = 100


def check_rows(count: int) -> None:
    if count > ROWS:
        raise BadFile(f"it passes the limit of {ROWS:,} rows in all files together.")


def check_bytes(size: int) -> None:
    if size > BYTES:
        raise BadFile(f"it passes the limit of {BYTES:,} bytes.")


def check_document(size: int, kind: str) -> None:
    if size > DOCUMENT_BYTES:
        raise BadFile(
            f"it holds {size:,} bytes, but the limit for {kind} is {DOCUMENT_BYTES:,}. "
            "Save the table as CSV or Parquet."
        )
