"""Checkpoints of every released format still load. Run this module to write a new metric's file."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from rri_metrics._state.packing import VERSION
from tests.state.cases import CASES, NAMES, draw_named, saved
from tests.support import STORED

EXPORTED = dict(zip(NAMES, CASES.values(), strict=True))
# Its state has another form without a window.
EXPORTED["EpisodeMetrics-groups"] = replace(
    windowed := CASES["EpisodeMetrics-window"], make=partial(windowed.make, window=None)
)
EXPORTED["EpisodeMetrics-never"] = replace(
    episodes := EXPORTED["EpisodeMetrics"], make=partial(episodes.make, autoreset="never")
)
EXPORTED["ScoreTable-float"] = replace(
    EXPORTED["ScoreTable"],
    draw=lambda rng, rows: (*draw_named(rng, rows), 3e-4, rng.random(rows).tolist()),
)


def path(name, version):
    return STORED / "checkpoints" / f"{name}-v{version}.pt"


def views(metric):
    """All that a user can read from the metric."""
    seen = {"compute": metric.compute(), "describe": metric.describe()}
    seen["describe"].pop("nan_score_rate", None)  # newer than its metric's file
    for name in ("histograms", "histogram", "curve"):
        if hasattr(metric, name):
            view = getattr(metric, name)()
            seen[name] = view if isinstance(view, dict) else list(view)
    return seen


def example(case):
    """A metric with something in every part of its state."""
    metric = case.fed([case.batch(0), case.batch(1)])
    if hasattr(metric, "log_histogram"):
        metric.log_histogram("action", [3, 2**60 + 1])
        metric.add_scores([1.5, [2.0, 4.0]])
        metric.add_fitness(0.25)
        metric.increment_steps(2**40)
    if hasattr(metric, "restart"):
        extras = dict.fromkeys(metric.extras or (), (0.0, 7.0, 1.0))
        metric.update([1.0, 2.0, 3.0], [False] * 3, [False] * 3, extras=extras)
    return metric


@pytest.mark.parametrize("version", range(1, VERSION + 1))
@pytest.mark.parametrize("name", EXPORTED)
def test_a_stored_checkpoint_gives_the_stored_results(name, version):
    stored = torch.load(path(name, version), weights_only=True)
    case, metric = EXPORTED[name], EXPORTED[name].make()
    metric.load_state_dict(stored["state_dict"])
    torch.testing.assert_close(views(metric), stored["loaded"], equal_nan=True)
    case.call(metric.update, stored["batch"])
    torch.testing.assert_close(views(metric), stored["updated"], equal_nan=True)


def test_a_checkpoint_without_nan_scores_counts_none():
    metric = EXPORTED["CandidateRankingMetrics"].make()
    metric.load_state_dict(
        torch.load(path("CandidateRankingMetrics", 1), weights_only=True)["state_dict"]
    )
    assert metric.describe()["nan_score_rate"]["count"] == 0


if __name__ == "__main__":
    for name, case in EXPORTED.items():
        if not path(name, VERSION).exists():
            metric = example(case)
            stored = {"state_dict": saved(metric), "loaded": views(metric), "batch": case.batch(2)}
            case.call(metric.update, stored["batch"])
            path(name, VERSION).parent.mkdir(exist_ok=True)
            torch.save(stored | {"updated": views(metric)}, path(name, VERSION))
