"""How state is held: the base Metric, mergeable accumulators, staging, packing and sync."""

from rri_metrics._state.accumulator import Bundle
from rri_metrics._state.base import MergeableMetric, MomentsMetric, synced
from rri_metrics._state.moments import Moments

__all__ = ["Bundle", "MergeableMetric", "Moments", "MomentsMetric", "synced"]
