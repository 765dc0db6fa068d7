"""From a table of scores to intervals, tables and plots. Needs the `report` extra."""

from rri_metrics._extras import needs_extra

with needs_extra("report"):
    from rri_metrics._results import read_results
    from rri_metrics.compare._aggregate import (
        aggregate_scores,
        performance_profile,
        probability_of_improvement,
    )
    from rri_metrics.compare._comparison import Comparison, RecoveredFraction, compare_policies
    from rri_metrics.compare._curves import learning_curves
    from rri_metrics.compare._policy_table import PolicyTable, policy_table
    from rri_metrics.compare._report import write_report
    from rri_metrics.compare._scores import final_scores, normalize_scores
    from rri_metrics.compare._show.plots import (
        plot_aggregate_scores,
        plot_learning_curves,
        plot_performance_profile,
        plot_probability_of_improvement,
    )
    from rri_metrics.compare._study.options import StudyOptions

__all__ = [
    "Comparison",
    "PolicyTable",
    "RecoveredFraction",
    "StudyOptions",
    "aggregate_scores",
    "compare_policies",
    "final_scores",
    "learning_curves",
    "normalize_scores",
    "performance_profile",
    "plot_aggregate_scores",
    "plot_learning_curves",
    "plot_performance_profile",
    "plot_probability_of_improvement",
    "policy_table",
    "probability_of_improvement",
    "read_results",
    "write_report",
]
