"""Score files and run folders as one table.

`_read` runs these stages:

1. `_paths` finds the files, and the labels that placeholders stand for.
2. `_gather` has `formats` read each file, as a table of cells or as a log of named numbers.
   - `_check` finds a table's labels, scores and steps, `_replays` its restarts, and `_parts` joins
     the tables of one run.
   - `_log_runs` does the same for logs.
   - Both keep the rules of `_restarts` and `_folders`, and give `Piece`s.
3. `_assemble` stacks the pieces, with the keys of their configs that `_config_columns` picks.

`_listing` serves `rri-metrics list`, and `_advice` proposes patterns.
"""

from rri_metrics._results._cells import as_label
from rri_metrics._results._read import Results, read, read_results

__all__ = ["Results", "as_label", "read", "read_results"]
