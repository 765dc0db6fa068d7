"""How state is held: the base Metric, mergeable accumulators, staging, packing and sync."""

from rri_metrics._state.accumulator import Bundle
from rri_metrics._state.base import MergeableMetric, MomentsMetric, eager, ignores_samples, synced
from rri_metrics._state.config import different
from rri_metrics._state.counts import Counts
from rri_metrics._state.moments import Moments, key_name
from rri_metrics._state.rows import Block, Rows
from rri_metrics._state.windows import Windows

__all__ = [
    "Block",
    "Bundle",
    "Counts",
    "MergeableMetric",
    "Moments",
    "MomentsMetric",
    "Rows",
    "Windows",
    "different",
    "eager",
    "ignores_samples",
    "key_name",
    "synced",
]
