"""Stateful evaluation of multi-step rollouts."""

from rri_metrics.functional import DEFAULT_RRI_EPSILON
from rri_metrics.metrics._rollouts import SelectedRolloutMetrics

__all__ = ["DEFAULT_RRI_EPSILON", "SelectedRolloutMetrics"]
