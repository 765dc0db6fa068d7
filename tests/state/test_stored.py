"""Checkpoints of every released format still load. Run this module to write a new metric's file."""

import math
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch.utils._pytree import tree_map_only

import rri_metrics as rm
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
    for name in ("histograms", "histogram", "curve", "confusion"):
        if hasattr(metric, name):
            view = getattr(metric, name)()
            seen[name] = view if isinstance(view, dict | torch.Tensor) else list(view)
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


TOOK_INFINITY_AS_ABSENT = (
    "CandidateRankingMetrics",
    "CurveMetrics",
    "PathMetrics",
    "SelectionMetrics",
)


def without_infinity(values):
    return values.masked_fill(values.isinf(), torch.nan) if values.is_floating_point() else values


def as_now(name, then):
    """What a release that left values out of its means showed, as the present rules give it."""
    result, described = dict(then["compute"]), then["describe"]
    if name == "CurveMetrics":  # those were absent
        described = {key: own | {"nonfinite": torch.tensor(0)} for key, own in described.items()}
    failed = {key for key, own in described.items() if own["nonfinite"]}
    failed = set() if name == "SelectedRolloutMetrics" else failed
    over = {f"mean_over_groups/{key.split('/')[-1]}" for key in failed if "/" in key}
    described = {key: own for key, own in described.items() if key not in over}
    return then | {"compute": result, "describe": described}, failed | over


def check(name, version, metric, then):
    now = views(metric)
    if version == 1:
        then, failed = as_now(name, then)
        for key in failed:
            assert not now["compute"].pop(key).isfinite()
            del then["compute"][key]
        now["compute"].pop("nan_score_rate", None)  # newer than its metric's file
        now["describe"] = {key: now["describe"][key] for key in then["describe"]}
    torch.testing.assert_close(now, then, equal_nan=True)


@pytest.mark.parametrize("name", EXPORTED)
def test_stored_checkpoints_give_the_stored_results_and_go_on(name):
    assert path(name, VERSION).exists()
    for version in filter(lambda x: path(name, x).exists(), range(1, VERSION + 1)):
        stored = torch.load(path(name, version), weights_only=True)
        case, metric = EXPORTED[name], EXPORTED[name].make()
        metric.load_state_dict(stored["state_dict"])
        check(name, version, metric, stored["loaded"])
        batch = stored["batch"]
        if version == 1 and name in TOOK_INFINITY_AS_ABSENT:
            batch = tree_map_only(torch.Tensor, without_infinity, batch)
        case.call(metric.update, batch)
        check(name, version, metric, stored["updated"])


def test_a_checkpoint_without_nan_scores_counts_none():
    metric = EXPORTED["CandidateRankingMetrics"].make()
    metric.load_state_dict(
        torch.load(path("CandidateRankingMetrics", 1), weights_only=True)["state_dict"]
    )
    assert metric.describe()["nan_score_rate"]["count"] == 0


def loaded(metric, name):
    metric.load_state_dict(torch.load(path(name, 1), weights_only=True))
    return metric


def test_an_entropy_that_version_1_had_as_absent_stays_absent():
    """Two decisions, with the probabilities (0.5, 0.5) and (0, 0)."""
    metric = loaded(rm.SelectionMetrics(), "SelectionMetrics-no-probability")
    assert metric.compute()["entropy"].item() == pytest.approx(math.log(2))


@pytest.mark.parametrize("window", [None, 5])
def test_which_extras_count_as_had_after_version_1(window):
    """One step that had no `cost`. It ended its episode in one file, and not in the other."""
    costs = []
    for name in ("ended", "running"):
        metric = rm.EpisodeMetrics(1, autoreset="same_step", extras={"cost": "sum"}, window=window)
        loaded(metric, f"EpisodeMetrics-{name}{'-window' if window else ''}")
        for _ in range(2):
            metric.update([1.0], [True], False, extras={"cost": ([7.0], [False])})
            costs.append(metric.compute()["cost"].item())
            metric.reset()
    assert costs == pytest.approx([0, 0, math.nan, math.nan], nan_ok=True)


if __name__ == "__main__":
    for name, case in EXPORTED.items():
        if not path(name, VERSION).exists():
            metric = example(case)
            stored = {"state_dict": saved(metric), "loaded": views(metric), "batch": case.batch(2)}
            case.call(metric.update, stored["batch"])
            path(name, VERSION).parent.mkdir(exist_ok=True)
            torch.save(stored | {"updated": views(metric)}, path(name, VERSION))
