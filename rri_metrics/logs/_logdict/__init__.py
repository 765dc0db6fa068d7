"""`logdict`, the ways to fill one, and its file format."""

from rri_metrics.logs._logdict.core import assemble, logdict

__all__ = ["assemble", "logdict"]

# Pickles of a logdict name `assemble` by this module, wherever it is defined.
assemble.__module__ = __name__
