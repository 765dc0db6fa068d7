import itertools
import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rri_metrics import BestOfK
from rri_metrics.compare import compare_policies
from tests.oracles import mean
from tests.oracles_of_groups import expected_maximum
from tests.support import raises, run_ranks


def plain(result):
    return {key: value.item() for key, value in result.items()}


SCORES = st.sampled_from([0.0, 1.0, math.inf, -math.inf]) | st.floats(-9, 9, width=32)


@given(st.lists(st.lists(SCORES, min_size=1, max_size=6), min_size=1, max_size=4), st.randoms())
def test_against_every_draw(groups, random):
    rollouts = [(x, f"scene {group}") for group, own in enumerate(groups) for x in own]
    random.shuffle(rollouts)
    metric = BestOfK((1, 2, 4))
    for rollout in rollouts:
        metric.update(*rollout)
    frame = metric.to_frame()
    for (name, pick), k in itertools.product({"best": max, "worst": min}.items(), metric.k):
        each = [mean(map(pick, itertools.combinations(own, k))) for own in groups]
        assert frame[f"{name}_of_{k}"].tolist() == pytest.approx(each, nan_ok=True, abs=1e-9)
        result = metric.compute()[f"{name}_of_{k}"].item()
        assert result == pytest.approx(mean(each), nan_ok=True, abs=1e-6)
    assert frame["uniform_rate"].tolist() == [len(set(own)) == 1 for own in groups]
    assert frame["rollouts"].tolist() == list(map(len, groups))


@pytest.mark.parametrize("k", [1, 8, 5000, 9999, 10_000])
def test_pass_at_k_of_ten_thousand(k):
    n, metric = 10_000, BestOfK(k)
    successes = [0, 1, 3, 5000, 9998, n]
    metric.update(torch.arange(n) < torch.tensor(successes)[:, None], torch.arange(6))
    frame, draws = metric.to_frame(), math.comb(n, k)
    passes = [(draws - math.comb(n - c, k)) / draws for c in successes]
    assert frame[f"best_of_{k}"].tolist() == pytest.approx(passes, rel=1e-9, abs=0)
    always = [math.comb(c, k) / draws for c in successes]
    assert frame[f"worst_of_{k}"].tolist() == pytest.approx(always, rel=1e-9, abs=0)


def test_scores_far_from_zero_and_equal_ones():
    scores = 1e6 + np.random.default_rng(0).normal(size=10_000)
    metric = BestOfK(8)
    metric.update(scores, "far")
    metric.update([0.1] * 77, "same")
    far, same = metric.to_frame()["best_of_8"]
    assert far == pytest.approx(expected_maximum(scores.tolist(), 8), abs=1e-7, rel=0)
    assert same == 0.1


def test_a_short_group_or_a_nan_shows():
    metric = BestOfK((1, 3))
    metric.update([1, 0, 0, 1, 1], ["a", "a", "a", "b", "b"])
    metric.update([math.nan, math.nan], ["b", "masked"], [False, False])
    expected = {"best_of_1": 2 / 3, "worst_of_1": 2 / 3, "uniform_rate": 0.5, "groups": 2}
    expected |= {"best_of_3": math.nan, "worst_of_3": math.nan}
    assert plain(metric.compute()) == pytest.approx(expected, nan_ok=True)
    assert metric.describe()["best_of_3"]["nonfinite"] == 1
    metric.update(math.nan, "b")
    assert [key for key, x in metric.compute().items() if not x.isnan()] == ["groups"]


def test_every_form_of_a_label_is_the_same_group():
    metric, large = BestOfK(1), 2**63 + 1
    forms = [7, [7], np.int8(7), np.array([7], "u2"), torch.tensor(7), pd.Series([7]), range(7, 8)]
    for groups in *forms, large, np.array([large], "u8"), -(2**63) + 1, "7", np.array(["7"]):
        metric.update([1.0], groups)
    frame = metric.to_frame()
    assert frame["scene"].tolist() == [-(2**63) + 1, 7, large, "7"]
    assert frame["rollouts"].tolist() == [1, 7, 2, 2]


def spread_over_ranks(rank, world):
    metric = BestOfK(2)
    if rank < 2:
        metric.update([rank, 5.0], ["shared", f"of {rank}"])
        metric.update(3.0, f"of {rank}")
    return metric.to_frame().set_index("scene")["best_of_2"].to_dict()


def test_a_group_may_span_ranks():
    assert run_ranks(3, spread_over_ranks) == [{"of 0": 5, "of 1": 5, "shared": 1}] * 3


def test_frames_go_into_compare_policies():
    scores, frames = torch.rand(12, 8, generator=torch.Generator().manual_seed(0)), []
    for policy, shift in ("ours", 0.5), ("theirs", 0.0):
        metric = BestOfK()
        metric.update(scores * (1 + shift), range(12))
        frames.append(metric.to_frame().assign(policy=policy))
    result = compare_policies(pd.concat(frames), "best_of_8", baseline="theirs")
    assert f"{0.5 * scores.amax(1).mean():.3f}"[:-1] in str(result)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BestOfK(0), "`k` to be an integer >= 1"),
        (lambda: BestOfK(()), "`k` to hold"),
        (lambda: BestOfK().update([1, 2], [0.5, 1.5]), "`groups` to be strings or integers"),
        (lambda: BestOfK().update([1, 2], torch.ones(2)), "`groups` to be strings or integers"),
        (lambda: BestOfK().update([1, 2], ["a"]), "`groups` to be one label or 2"),
        (lambda: BestOfK().update([1, 2], None), "`groups` to be strings"),
        (lambda: BestOfK().update([1, 2], "a", [True]), "`valid_mask` to have shape"),
    ],
)
def test_bad_arguments(call, message):
    with raises(ValueError, message):
        call()


@pytest.mark.parametrize("labels", [[0, 3], [-1, 1], [5, 2**62], ["a", 7]])
def test_any_labels_give_the_same_groups(labels):
    metric, groups = BestOfK(k=2), [labels[0]] * 4096 + [labels[1]] * 4097
    metric.update(torch.arange(8193) == 0, groups if "a" in labels else torch.tensor(groups))
    result = metric.compute()
    assert (result["groups"], result["best_of_2"]) == (2, 1 / 4096)
    assert set(metric.to_frame()["scene"]) == set(labels)
