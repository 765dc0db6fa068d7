"""Score files and run folders as one table.

`_paths` finds the files, and `formats` reads each into a DataFrame. `_check` turns a table's cells
into labels, scores and steps. `_runs` joins the files of each run, by the rules of `_restarts`, and
`_assemble` stacks the runs.
"""

from rri_metrics._results._cells import as_label
from rri_metrics._results._read import Results, read, read_results

__all__ = ["Results", "as_label", "read", "read_results"]
