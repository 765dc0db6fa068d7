"""`python -m rri_metrics` is the `rri-metrics` command."""

import sys

from rri_metrics.cli import main

if __name__ == "__main__":
    sys.exit(main())
