import math

import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from rri_metrics import CandidateRankingMetrics, CurveMetrics, PathMetrics, SelectionMetrics
from tests import oracles
from tests.support import raises

NAN = math.nan
TIES = st.sampled_from([0.0, 1.0, 2.0, -1.5, NAN, math.inf, -math.inf])


def numbers(result):
    return {key: value.item() for key, value in result.items()}


@st.composite
def decisions(draw):
    shape = draw(st.integers(1, 3)), draw(st.integers(0, 5))
    scores, gains = (draw(arrays(float, shape, elements=TIES, fill=st.nothing())) for _ in "sg")
    return scores, gains, ~draw(arrays(bool, shape))


@given(decisions())
def test_ranking_against_every_order_of_the_ties(batch):
    result = CandidateRankingMetrics(top_k=(1, 2, 3, 9))(*batch)
    expected = oracles.ranking_means([batch], (1, 2, 3, 9))
    assert numbers(result) == pytest.approx(expected, abs=1e-6, nan_ok=True)


def test_a_constant_predictor_gets_chance():
    result = CandidateRankingMetrics()(torch.zeros(4), [3.0, 2.0, 1.0, 0.0])
    expected = {"top1_hit": 0.25, "top3_hit": 0.75, "regret": 1.5, "spearman": 0}
    assert numbers(result) == expected | {"valid_candidates": 4, "nan_score_rate": 0}


def test_spearman_is_scipys_and_absent_for_constant_gains():
    scores, gains = np.random.default_rng(0).integers(9, size=(2, 40))
    metric = CandidateRankingMetrics()
    metric.update([scores, scores, scores], [gains, np.ones(40), np.full(40, NAN)])
    assert metric.compute()["spearman"] == pytest.approx(scipy.stats.spearmanr(scores, gains)[0])
    counts = {key: (x["count"], x["nonfinite"]) for key, x in metric.describe().items()}
    assert list(counts.values()) == [(2, 0), (2, 0), (2, 0), (1, 0), (3, 0), (80, 0)]


def test_a_scorer_that_gives_nan_shows():
    metric = CandidateRankingMetrics()
    metric.update([NAN, NAN, -math.inf, 1.0, NAN], [1.0, NAN, 2.0, 3.0, 4.0], [1, 1, 1, 1, 0])
    rate = metric.describe()["nan_score_rate"]
    assert (rate["count"], rate["mean"]) == (3, pytest.approx(1 / 3))
    assert metric.compute()["nan_score_rate"] == rate["mean"]


@pytest.mark.parametrize(
    ("auc", "area"), [("mean", 2.5), ("trapezoid", 8 / 3), ("skip_first", 10 / 3)]
)
def test_a_rollout_that_stops_keeps_its_last_value(auc, area):
    metric = CurveMetrics(3, auc=auc)
    metric.update([0.0, 2.0, 4.0, 99.0], [1, 1, 1, 0])
    metric.update([[0.0, 2.0, 4.0, NAN], [7.0] * 4], [[1] * 4, [0] * 4])
    assert numbers(metric.compute()) == pytest.approx({"auc": area, "final": 4})
    assert metric.describe()["auc"]["nonfinite"] == 0


def test_the_curve_and_its_plot():
    metric = CurveMetrics(2)
    metric.update([[NAN, 1.0, NAN], [0.0, 3.0, 5.0]])
    np.testing.assert_array_equal(metric.curve(), [[0, 2, 3], [NAN, 1, 2], [1, 2, 2]])
    assert (metric.describe()["auc"]["count"], metric.compute()["auc"]) == (1, pytest.approx(8 / 3))
    figure, ax = metric.plot(label="_$x^$")
    figure.canvas.draw()
    assert list(ax.lines[0].get_ydata()) == [0, 2, 3]
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max(), len(ax.get_legend().texts)) == (1, 5, 1)
    plt.close(figure)


def test_bad_options():
    with raises(ValueError, "top_k"):
        CandidateRankingMetrics(top_k=[0])
    with raises(ValueError, "auc"):
        CurveMetrics(3, auc="simpson")
    with raises(ValueError, "horizon"):
        CurveMetrics(0)


def test_a_curve_over_costs():
    metric = CurveMetrics(2)
    metric.update([0.0, 3.0, 5.0])
    figure, ax = metric.plot(x=torch.tensor([0.0, 0.5, 4.0]))
    assert ax.lines[0].get_xydata().tolist() == [[0, 0], [0.5, 3], [4, 5]]
    plt.close(figure)
    with raises(ValueError, r"`x`.*\[3\]"):
        metric.plot(x=[0.0, 1.0])


def test_results_whose_keys_change_are_plotted_with_gaps():
    one, two = torch.tensor(1.0), torch.tensor(2)
    figure, ax = CurveMetrics(1).plot([{"a": one}, {"a": one, "b": two}, {"b": two}])
    np.testing.assert_array_equal([x.get_ydata() for x in ax.lines], [[1, 1, NAN], [NAN, 2, 2]])
    plt.close(figure)


def test_the_choice_that_was_taken():
    metric = SelectionMetrics()
    metric.update([2, 0, -1, 1], [[4, 4, 3, 1], [5, NAN, NAN, NAN], [1] * 4, [1, NAN, 1, 1]])
    assert numbers(metric.compute()) == pytest.approx(
        {"regret": 0.5, "rank": 2, "percentile": 2 / 3, "invalid_choice_rate": 0.5}
        | {"valid_candidate_rate": 0.75, "entropy": NAN},
        nan_ok=True,
    )
    assert metric.describe()["entropy"]["nonfinite"] == 0
    assert metric(0, [1.0] * 3, [1, 1, 0], [0.1, 0.1, NAN])["entropy"] == pytest.approx(math.log(2))
    assert metric(0, [1.0, 1.0], probabilities=[-1.0, -2.0])["entropy"].isnan()  # logits
    assert metric([0], torch.ones(1, 0))["invalid_choice_rate"] == 1
    with raises(ValueError, "`selected`.*integers"):
        metric.update([0.5], [[1.0, 2.0]])


def test_a_path_goes_from_each_valid_position_to_the_next():
    path = [[9, 9, 9], [0, 0, 0], [NAN, 0, 0], [3, 4, 0], [7, 7, 7], [3, 4, 2]]
    metric = PathMetrics()
    assert metric(path, [0, 1, 1, 1, 0, 1]) == {"path_length": 7, "longest_move": 5}
    metric.update([path, path], [[1, 0, 0, 0, 0, 0], [0] * 6])  # one stands still, one is absent
    assert metric.compute() == {"path_length": 3.5, "longest_move": 2.5}


@pytest.mark.parametrize("value", [math.inf, -math.inf])
def test_an_infinity_shows_where_nan_is_absent(value):
    curves = CurveMetrics(1)
    assert curves([[0.0, 1.0], [0.0, value]]) == {"auc": value, "final": value}
    assert curves.curve().mean.tolist() == [0, value]
    assert PathMetrics()([[0, 0, 0], [value, 0, 0]])["path_length"] == math.inf
    gains = sorted([0.0, value])  # the first is chosen
    assert CandidateRankingMetrics()([1.0, 0.0], gains)["regret"] == math.inf
    assert SelectionMetrics()(0, gains)["regret"] == math.inf


def test_logits_in_one_batch_show_in_the_entropy():
    metric = SelectionMetrics()
    metric.update(torch.zeros(2, dtype=torch.uint8), [[1, 2]] * 2, None, [[0.5, 0.5], [0, 0]])
    assert metric.compute()["entropy"] == pytest.approx(math.log(2))
    metric.update(0, [1.0, 1.0], probabilities=[-1.0, -2.0])
    assert metric.compute()["entropy"].isnan()
