"""One case per exported Metric: how to make it, feed it, and know what it should give."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map_only

import rri_metrics as rm
from rri_metrics.functional import OrdinalBins
from tests import oracles, oracles_of_groups
from tests.state import new_metric


@dataclass
class Case:
    make: Callable  # takes TorchMetrics' keywords
    draw: Callable  # (NumPy generator, rows) -> the arguments of `update`
    expect: Callable  # a list of such arguments -> the result of `compute`
    bad: tuple  # arguments that raise ValueError
    other: dict = field(default_factory=dict)  # one option that gives another configuration
    gradient_of: str | None = None  # a result that has a gradient
    labels: tuple = ()  # the last arguments are passed by these keywords
    keeps_names: bool = False  # after `reset`, as NaN
    keeps_rows: bool = False
    grows: bool = False  # up to a bound that these tests do not reach
    many_keys: int = 0  # their number in the state, if that lengthens the queue
    rounding: dict = field(default_factory=dict)  # relative, where the metric approximates

    def batch(self, seed, rows=5, device="cpu"):
        arguments = self.draw(np.random.default_rng(seed), rows)
        return tree_map_only(np.ndarray, lambda x: torch.from_numpy(x).to(device), arguments)

    def call(self, method, batch):
        split = len(batch) - len(self.labels)
        return method(*batch[:split], **dict(zip(self.labels, batch[split:], strict=True)))

    def fed(self, batches, device="cpu", **kwargs):
        metric = self.make(**kwargs).to(device)
        for batch in batches:
            self.call(metric.update, batch)
        return metric

    def check(self, result, batches):
        expected = self.expect(batches)
        if self.keeps_names:
            expected = dict.fromkeys(result, math.nan) | expected
        assert result.keys() == expected.keys()
        for key, value in expected.items():
            counts = isinstance(value, int)
            assert result[key].shape == ()
            assert result[key].dtype == (torch.int64 if counts else torch.float32), key
            rel = 0 if counts else self.rounding.get(key, 2e-7)
            assert result[key].item() == pytest.approx(value, rel=rel, abs=1e-12, nan_ok=True), key


def floats(rng, *shape, holes=0.0, fills=(math.nan, math.inf, -math.inf)):
    values = rng.normal(1.0, 1.0, shape).astype(np.float32)
    values[rng.random(shape) < holes] = rng.choice(fills)
    return values


def gappy(rng, *shape, holes=0.1):
    """With NaN for what is absent. An infinity would show in the means, and hide other errors."""
    return floats(rng, *shape, holes=holes, fills=[math.nan])


def masked(rng, *shape):
    """Values and a mask that covers all that are not finite."""
    values = floats(rng, *shape, holes=0.1)
    return values, flags(rng, *shape) & np.isfinite(values)


def flags(rng, *shape, share=0.8):
    return rng.random(shape) < share


def draw_rollouts(rng, rows):
    horizon = rng.integers(1, 4)
    errors = floats(rng, rows, holes=0.1), floats(rng, rows, holes=0.1)
    return floats(rng, rows, horizon, holes=0.1), *errors, flags(rng, rows, horizon)


def draw_named(rng, rows):
    return ({str(name): floats(rng, rows) for name in ["loss", *rng.permutation([*"abc"])[:2]]},)


def expect_named(batches):
    samples = defaultdict(list)
    for (values,) in batches:
        for name, own in values.items():
            samples[name] += own.tolist()
    return {name: oracles.mean(own) for name, own in samples.items()}


def expect_agents(batches):
    samples = {}
    for agent in "xy":
        own = expect_named([(values[agent],) for (values,) in batches if agent in values])
        samples |= {f"{name}/{agent}": value for name, value in own.items()}
    return samples


def expect_distribution(batches):
    values = [x for own, mask in batches for x in own[mask].tolist() if math.isfinite(x)]
    some = values or [math.nan]
    result = {f"p{p}": np.quantile(some, p / 100, method="lower") for p in (5, 50, 95)}
    return result | {
        "mean": oracles.mean(values),
        "min": min(some),
        "max": max(some),
        "count": len(values),
    }


def draw_episodes(rng, rows):
    """Blocks of whole episodes. Those that span updates have tests of their own."""
    terminated, truncated = flags(rng, rows, 3, share=0.2), flags(rng, rows, 3, share=0.2)
    truncated[-1:] = True
    return floats(rng, rows, 3), terminated, truncated


def expect_episodes(batches):
    loop = oracles.Episodes(3, "same_step", 0.9)
    for batch in batches:
        loop.update(*batch)
    return oracles.episode_means(loop.done)


TASKS = {"extras": {"cost": "max", "success": "any"}, "groups": ["a", "b", "a"]}


def draw_tasks(rng, rows):
    cost = floats(rng, rows, 3), flags(rng, rows, 3)
    extras = {"success": flags(rng, rows, 3, share=0.2), "cost": cost}
    rewards, mask = masked(rng, rows, 3)
    return rewards, *draw_episodes(rng, rows)[1:], mask, extras


def expect_tasks(batches):
    loop = oracles.Episodes(3, "same_step", 0.9, TASKS["extras"])
    for batch in batches:
        loop.update(*batch)
    return loop.means(groups=TASKS["groups"])


def draw_selection(rng, rows):
    gains, weights = gappy(rng, rows, 3).round(), abs(floats(rng, rows, 3)).round(1)
    return rng.integers(-1, 4, rows), gains, flags(rng, rows, 3), weights


def draw_telemetry(rng, rows):
    fields = {"infer_rows": int(rng.integers(2**40)), "infer_calls": int(rng.integers(1, 9))}
    if rng.random() < 0.5:
        del fields["infer_calls"]
    episodes = [([rng.normal()], int(rng.integers(1, 9)), False) for _ in range(rows)]
    return (fields | {"episodes": episodes},)


def expect_telemetry(batches):
    calls = [telemetry for (telemetry,) in batches]
    episodes = [episode for call in calls for episode in call["episodes"]]
    result = {
        "episodes/count": len(episodes),
        "episodes/mean_length": oracles.mean(length for _, length, _ in episodes),
    }
    if episodes:
        result["episodes/mean_return_player_0"] = oracles.mean(own[0][0] for own in episodes)
    if calls:
        result["sampling/infer_rows"] = sum(call["infer_rows"] for call in calls)
    if full := [call for call in calls if "infer_calls" in call]:
        result["sampling/infer_calls"] = total = sum(call["infer_calls"] for call in full)
        result["sampling/rows_per_infer_call"] = sum(call["infer_rows"] for call in full) / total
    return result


def expect_curves(batches):
    curves = oracles.held_curves(batches)
    return {
        "auc": oracles.finite_mean(map(oracles.mean, curves)),
        "final": oracles.finite_mean(curve[-1] for curve in curves),
    }


def draw_table(rng, rows):
    return *draw_named(rng, rows), f"policy {rng.integers(2)}", rng.integers(2**60, size=rows)


def expect_table(batches):
    distinct = {tuple(scene.tolist()): (scores,) for scores, _, scene in batches if len(scene)}
    return expect_named(distinct.values())


def draw_groups(rng, rows):
    """Each form of label, and not the same groups in every batch."""
    numbers = rng.integers(3, size=rows)
    return [numbers, [f"task {x}" for x in numbers], "task 0", numbers + 1][rng.integers(4)]


def make_grouped(gamma, cls=rm.Grouped, **metric_kwargs):
    return cls(rm.SelectedRolloutMetrics(gamma), **metric_kwargs)


def make_ordinal(edges, means, cls=rm.OrdinalMetrics, **metric_kwargs):
    return cls(OrdinalBins(edges, means), **metric_kwargs)


BINS = {"edges": (0.5, 1.0, 2.0), "means": (0.0, 0.75, 1.5, 2.5)}
ONES = torch.ones(2, 3)
CASES = {
    rm.SelectedRolloutMetrics: Case(
        partial(rm.SelectedRolloutMetrics, gamma=0.9),
        draw_rollouts,
        partial(oracles.rollout_means, gamma=0.9),
        bad=(ONES, torch.ones(2), torch.ones(5)),
        other={"gamma": 0.5},
        gradient_of="return_h",
    ),
    rm.ScalarMetrics: Case(
        rm.ScalarMetrics,
        draw_named,
        expect_named,
        bad=({"new": 1.0, "loss": "text"},),
        gradient_of="loss",
    ),
    rm.AgentMetrics: Case(
        partial(rm.AgentMetrics, nonscalar_window=7),
        draw_named,
        expect_named,
        bad=({"new": 1.0, "agent/steps": 1.0},),
        other={"nonscalar_window": 9},
        gradient_of="loss",
        keeps_names=True,
    ),
    rm.MultiAgentMetrics: Case(
        partial(rm.MultiAgentMetrics, agent_ids=["x", "y"]),
        lambda rng, rows: ({agent: draw_named(rng, rows)[0] for agent in "xy"},),
        expect_agents,
        bad=({"x": {"new": 1.0}, "y": {"loss": "text"}},),
        other={"agent_ids": ["x", "y", "z"]},
        gradient_of="loss/x",
        keeps_names=True,
    ),
    rm.Distribution: Case(
        partial(rm.Distribution, relative_error=0.05),
        lambda rng, rows: masked(rng, rows, 2),
        expect_distribution,
        bad=(ONES, torch.ones(3)),
        other={"relative_error": 0.1},
        gradient_of="mean",
        rounding=dict.fromkeys(["p5", "p50", "p95"], 0.05),
    ),
    rm.EpisodeMetrics: Case(
        partial(rm.EpisodeMetrics, 3, autoreset="same_step", gamma=0.9),
        draw_episodes,
        expect_episodes,
        bad=(ONES, ONES, ONES[0]),
        other={"gamma": 0.5},
        gradient_of="discounted_return",
    ),
    rm.CollectorMetrics: Case(
        partial(rm.CollectorMetrics, nonscalar_window=7),
        draw_telemetry,
        expect_telemetry,
        bad=({"infer_rows": 1, "episodes": [([1.0], 3, False), 7]},),
        other={"nonscalar_window": 9},
    ),
    rm.CandidateRankingMetrics: Case(
        partial(rm.CandidateRankingMetrics, top_k=(1, 2)),
        lambda rng, rows: (
            floats(rng, rows, 3, holes=0.1).round(),
            gappy(rng, rows, 3).round(1),
            flags(rng, rows, 3),
        ),
        partial(oracles.ranking_means, top_k=(1, 2)),
        bad=(ONES, ONES.T),
        other={"top_k": (1, 3)},
        gradient_of="regret",
    ),
    rm.CurveMetrics: Case(
        partial(rm.CurveMetrics, 3, auc="mean"),
        lambda rng, rows: (gappy(rng, rows, 4), flags(rng, rows, 4)),
        expect_curves,
        bad=(ONES,),
        other={"auc": "trapezoid"},
        gradient_of="auc",
    ),
    rm.ScoreTable: Case(
        partial(rm.ScoreTable, keys=("policy", "scene")),
        draw_table,
        expect_table,
        bad=({"loss": [1.0, 2.0]}, "a", [1, 2, 3]),
        other={"keys": ("scene", "policy")},
        gradient_of="loss",
        labels=("policy", "scene"),
        keeps_rows=True,
    ),
    rm.SelectionMetrics: Case(
        rm.SelectionMetrics,
        draw_selection,
        oracles.selection_means,
        bad=([0, 1, 2], ONES),
        gradient_of="regret",
    ),
    rm.PathMetrics: Case(
        rm.PathMetrics,
        lambda rng, rows: (gappy(rng, rows, 4, 3, holes=0.05), flags(rng, rows, 4)),
        oracles.path_means,
        bad=(ONES.T,),
        gradient_of="path_length",
    ),
    rm.Grouped: Case(
        partial(make_grouped, gamma=0.9),
        lambda rng, rows: (*draw_rollouts(rng, rows), draw_groups(rng, rows)),
        partial(oracles_of_groups.grouped, partial(oracles.rollout_means, gamma=0.9)),
        bad=(ONES, torch.ones(2), torch.ones(2), ["a", "b", "c"]),
        other={"gamma": 0.5},
        gradient_of="mean_over_groups/return_h",
        labels=("groups",),
        many_keys=20,
    ),
    rm.BestOfK: Case(
        partial(rm.BestOfK, k=(1, 2)),
        lambda rng, rows: (
            floats(rng, rows, 3).round(),
            draw_groups(rng, rows),
            flags(rng, rows, 3, share=0.9),
        ),
        partial(oracles_of_groups.best_of_k, k=(1, 2)),
        bad=(ONES, [0, 1, 2]),
        other={"k": (1, 3)},
        gradient_of="best_of_2",
        grows=True,
    ),
    rm.OrdinalMetrics: Case(
        partial(make_ordinal, **BINS),
        lambda rng, rows: (floats(rng, rows, 2, 3), gappy(rng, rows, 2), flags(rng, rows, 2)),
        partial(oracles_of_groups.ordinal_means, **BINS),
        bad=(ONES, ONES),
        other={"edges": (0.5, 1.0, 3.0)},
        gradient_of="gain_error",
    ),
    # With a window that never fills. The rule of a full one has tests of its own.
    "EpisodeMetrics-window": Case(
        partial(rm.EpisodeMetrics, 3, autoreset="same_step", gamma=0.9, window=1000, **TASKS),
        draw_tasks,
        expect_tasks,
        bad=(ONES, ONES, ONES, None, {"cost": ONES}),
        other={"window": 999},
        gradient_of="a/cost",
        labels=("valid_mask", "extras"),
        grows=True,
    ),
    new_metric.Clearance: new_metric.case(Case),
}
NAMES = [getattr(cls, "__name__", cls) for cls in CASES]
every_case = pytest.mark.parametrize("case", CASES.values(), ids=NAMES)


def bits(result):
    """A result in a form that is equal only if all its bits are."""
    return {key: value.detach().cpu().numpy().tobytes() for key, value in result.items()}


def saved(metric):
    metric.persistent(True)
    return metric.state_dict()
