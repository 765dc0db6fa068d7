"""The formulas: tensors in, tensors out, no state."""

from rri_metrics.functional._curves import (
    StepsToReach,
    area_under_curve,
    resample_curves,
    steps_to_reach,
)
from rri_metrics.functional._ordinal import OrdinalBins
from rri_metrics.functional._paths import path_length
from rri_metrics.functional._rollouts import (
    DEFAULT_RRI_EPSILON,
    Rollouts,
    RolloutSummary,
    discounted_return,
    endpoint_gain,
    endpoint_log_gain,
    rollouts_from_errors,
    summarize_rollouts,
)

__all__ = [
    "DEFAULT_RRI_EPSILON",
    "OrdinalBins",
    "RolloutSummary",
    "Rollouts",
    "StepsToReach",
    "area_under_curve",
    "discounted_return",
    "endpoint_gain",
    "endpoint_log_gain",
    "path_length",
    "resample_curves",
    "rollouts_from_errors",
    "steps_to_reach",
    "summarize_rollouts",
]
