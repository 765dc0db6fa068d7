"""`logdict`, the ways to fill one, and its file format."""

# Checkpoints that users have stored with a logdict in them name `assemble` by this module.
from rri_metrics.logs._logdict.core import assemble

__all__ = ["assemble"]
