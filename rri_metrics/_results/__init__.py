"""Score files and run folders as one table.

`_paths` finds the files, and `_files` hands each to the module of its format. That gives a `Source`
of text cells, which `_columns` parses, or `Log`s of numbers, which `_merge` joins into runs.
"""

from rri_metrics._results._read import Results, read, read_results

__all__ = ["Results", "read", "read_results"]
