"""One module per format: a file in, a table out. The contents decide the format."""

from rri_metrics._results.formats.contents import FileLog, FileTable
from rri_metrics._results.formats.opening import count_rows, read_file

__all__ = ["FileLog", "FileTable", "count_rows", "read_file"]
