"""The formulas: tensors in, tensors out, no state."""

from rri_metrics.functional._rollouts import (
    DEFAULT_RRI_EPSILON,
    discounted_return,
    endpoint_gain,
    endpoint_log_gain,
    rollouts_from_errors,
    summarize_rollouts,
)

__all__ = [
    "DEFAULT_RRI_EPSILON",
    "discounted_return",
    "endpoint_gain",
    "endpoint_log_gain",
    "rollouts_from_errors",
    "summarize_rollouts",
]
