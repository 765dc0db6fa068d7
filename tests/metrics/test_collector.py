import json
import math

import numpy as np
import pytest

from rri_metrics import CollectorMetrics
from tests import oracles
from tests.support import raises


def collected(*calls, **options):
    metric = CollectorMetrics(**options)
    for telemetry in calls:
        metric.update(telemetry)
    return {key.removeprefix("sampling/"): x.item() for key, x in metric.compute().items()}


def test_real_telemetry_also_through_json():
    rf = pytest.importorskip("reinfors")
    engine = rf.Engine(
        game=rf.games.Connect4(),
        reward=rf.Reward(win=1.0, loss=-1.0),
        policy=rf.policies.Mcts(num_simulations=12, temperature=1.0),
        learner=rf.learners.TreeStrap(),
        n_games=4,
        seed=0,
    )

    def infer(observations):
        return np.zeros((len(observations), 1, 7), np.float32)

    calls = [engine.collect(n_records=n, infer=infer).telemetry for n in (8, 200)]
    result = collected(*calls, counters=["tail_rows"])
    through_json = collected(*json.loads(json.dumps(calls)), counters=["tail_rows"])
    np.testing.assert_equal(through_json, result)

    def total(field):
        return sum(call[field] for call in calls)

    episodes = [episode for call in calls for episode in call["episodes"]]
    expected = {field: total(field) for field in ("decisions", "infer_seconds", "tail_rows")} | {
        "max_depth": max(call["max_depth"] for call in calls),
        "mean_leaves": sum(x["mean_leaves"] * x["decisions"] for x in calls) / total("decisions"),
        "rows_per_infer_call": total("infer_rows") / total("infer_calls"),
        "rows_per_second": total("infer_rows") / total("infer_seconds"),
        "rows_saved": total("requested_rows") - total("infer_rows"),
        "episodes/count": len(episodes),
        "episodes/mean_length": oracles.mean(length for _, length, _ in episodes),
        "episodes/mean_return_player_1": oracles.mean(returns[1] for returns, *_ in episodes),
    }
    assert {key: result[key] for key in expected} == pytest.approx(expected)
    assert "stall_closes" in calls[0]
    assert "stall_closes" not in result


def test_ratios_pool_the_calls_that_had_all_their_fields():
    result = collected(
        {"infer_rows": 10, "infer_calls": 1, "padded_rows": 6, "cache_hits": 0, "cache_lookups": 0},
        {"infer_rows": 20, "infer_calls": 9, "requested_rows": 25, "infer_seconds": None},
        {"infer_rows": 2**40, "cache_hits": 3, "terminal_sims": 1, "depthcap_sims": 3},
        {"decisions": 0, "mean_sigma": math.nan, "max_depth": 4},
        {"decisions": 1, "mean_sigma": 2.0, "max_depth": 2},
        {"decisions": 3, "mean_sigma": 6.0},
        {"mean_sigma": 100.0, "mean_rounds": 1.0},
    )
    assert math.isnan(result["cache_hit_rate"])
    assert "rows_per_second" not in result
    assert "mean_rounds" not in result
    expected = {"rows_per_infer_call": 3, "physical_batch_size": 16, "rows_saved": 5}
    expected |= {"terminal_fraction": 0.25, "mean_sigma": 5, "max_depth": 4}
    expected |= {"infer_rows": 2**40 + 30, "episodes/count": 0}
    assert {key: result[key] for key in expected} == expected


def test_a_counter_is_an_integer_unless_it_cannot_be():
    result = collected({"a": 1.0, "b": 1, "c": math.nan}, {"a": 2, "b": 0.5}, counters=[*"abc"])
    assert [repr(result[key]) for key in "abc"] == ["3", "1.5", "nan"]


def test_a_nan_depth_does_not_hide():
    assert math.isnan(collected({"max_depth": math.nan}, {"max_depth": 3})["max_depth"])


def test_histograms_keep_the_newest_episodes():
    metric = CollectorMetrics(nonscalar_window=2)
    metric.update({"episodes": [([1.0, -1.0], 5, False), ([0.0, 0.0], 6, True)]})
    metric.update({"episodes": [([0.5], 7, False)]})
    assert {key: value.tolist() for key, value in metric.histograms().items()} == {
        "episodes/length": [6, 7],
        "episodes/return_player_0": [0.0, 0.5],
        "episodes/return_player_1": [-1.0, 0.0],
    }
    assert metric.compute()["episodes/mean_length"] == 6


def test_bad_arguments():
    for telemetry, name in (([], "telemetry"), ({"decisions": "3"}, "decisions")):
        with raises(ValueError, name):
            collected(telemetry)
    with raises(ValueError, "mapping"):
        collected({"episodes": [({0: 5.0, 1: 7.0}, 3, False)]})
    for counters in ("tail_rows", ["max_depth"]):
        with raises(ValueError, "counters"):
            collected(counters=counters)
