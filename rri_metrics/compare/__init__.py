"""From a table of scores to intervals, tables and plots. Needs the `report` extra."""

from rri_metrics._extras import needs_extra

with needs_extra("report"):
    from rri_metrics.compare._aggregate import (
        aggregate_scores,
        performance_profile,
        probability_of_improvement,
    )
    from rri_metrics.compare._comparison import Comparison, RecoveredFraction, compare_policies
    from rri_metrics.compare._plots import (
        plot_aggregate_scores,
        plot_performance_profile,
        plot_probability_of_improvement,
    )

__all__ = [
    "Comparison",
    "RecoveredFraction",
    "aggregate_scores",
    "compare_policies",
    "performance_profile",
    "plot_aggregate_scores",
    "plot_performance_profile",
    "plot_probability_of_improvement",
    "probability_of_improvement",
]
