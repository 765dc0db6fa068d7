"""Evaluation metrics for rollouts: update per batch, compute at epoch end, on one rank or many."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"

if TYPE_CHECKING:
    from rri_metrics._sampler import EvalSampler
    from rri_metrics.functional import DEFAULT_RRI_EPSILON
    from rri_metrics.metrics._agent_base import BaseMetrics
    from rri_metrics.metrics._agents import AgentMetrics, MultiAgentMetrics
    from rri_metrics.metrics._best_of_k import BestOfK
    from rri_metrics.metrics._collector import CollectorMetrics
    from rri_metrics.metrics._curves import Curve, CurveMetrics
    from rri_metrics.metrics._distribution import Distribution, Histogram
    from rri_metrics.metrics._episodes import EpisodeMetrics
    from rri_metrics.metrics._grouped import Grouped
    from rri_metrics.metrics._ordinal import OrdinalMetrics
    from rri_metrics.metrics._paths import PathMetrics
    from rri_metrics.metrics._ranking import CandidateRankingMetrics
    from rri_metrics.metrics._rollouts import SelectedRolloutMetrics
    from rri_metrics.metrics._samples import SampleMetrics
    from rri_metrics.metrics._scalars import ScalarMetrics
    from rri_metrics.metrics._selection import SelectionMetrics
    from rri_metrics.metrics._table import ScoreTable
    from rri_metrics.metrics._tracker import Episodes, EpisodeTracker

__all__ = [
    "DEFAULT_RRI_EPSILON",
    "AgentMetrics",
    "BaseMetrics",
    "BestOfK",
    "CandidateRankingMetrics",
    "CollectorMetrics",
    "Curve",
    "CurveMetrics",
    "Distribution",
    "EpisodeMetrics",
    "EpisodeTracker",
    "Episodes",
    "EvalSampler",
    "Grouped",
    "Histogram",
    "MultiAgentMetrics",
    "OrdinalMetrics",
    "PathMetrics",
    "SampleMetrics",
    "ScalarMetrics",
    "ScoreTable",
    "SelectedRolloutMetrics",
    "SelectionMetrics",
]

# Resolved on first use, so that the command line starts without torch.
_HOMES = {
    "DEFAULT_RRI_EPSILON": "functional",
    "AgentMetrics": "metrics._agents",
    "BaseMetrics": "metrics._agent_base",
    "BestOfK": "metrics._best_of_k",
    "CandidateRankingMetrics": "metrics._ranking",
    "CollectorMetrics": "metrics._collector",
    "Curve": "metrics._curves",
    "CurveMetrics": "metrics._curves",
    "Distribution": "metrics._distribution",
    "EpisodeMetrics": "metrics._episodes",
    "EpisodeTracker": "metrics._tracker",
    "Episodes": "metrics._tracker",
    "EvalSampler": "_sampler",
    "Grouped": "metrics._grouped",
    "Histogram": "metrics._distribution",
    "MultiAgentMetrics": "metrics._agents",
    "OrdinalMetrics": "metrics._ordinal",
    "PathMetrics": "metrics._paths",
    "SampleMetrics": "metrics._samples",
    "ScalarMetrics": "metrics._scalars",
    "ScoreTable": "metrics._table",
    "SelectedRolloutMetrics": "metrics._rollouts",
    "SelectionMetrics": "metrics._selection",
}
_SUBMODULES = ("compare", "functional", "geometry", "integrations", "logs", "torchmetrics_multi")

if not TYPE_CHECKING:  # or type checkers would accept any name

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
