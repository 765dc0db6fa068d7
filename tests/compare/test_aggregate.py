import tracemalloc
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rri_metrics.compare import (
    aggregate_scores,
    performance_profile,
    probability_of_improvement,
)
from rri_metrics.compare._stats import bootstrap, statistics
from rri_metrics.compare._stats.urn import Urn
from tests.support import raises

pytestmark = pytest.mark.filterwarnings(
    "error", "ignore:.*(too narrow|No interval|adds no noise|one trained model)"
)
SUITES = st.lists(
    st.lists(st.integers(-4, 8).map(lambda n: n / 4), min_size=1, max_size=7),
    min_size=1,
    max_size=5,
)


def tidy(**policies):
    rows = [
        (name, task, seed, score)
        for name, tasks in policies.items()
        for task, runs in enumerate(tasks)
        for seed, score in enumerate(runs)
    ]
    return pd.DataFrame(rows, columns=["policy", "task", "seed", "score"])


def plain_aggregates(tasks):
    runs = sorted((score, Fraction(1, len(task) * len(tasks))) for task in tasks for score in task)
    kept, below = [], 0
    for score, weight in runs:
        if below + weight > Fraction(1, 4) and below < Fraction(3, 4):
            kept.append((score, float(weight)))
        below += weight
    means = [sum(task) / len(task) for task in tasks]
    iqm = sum(score * weight for score, weight in kept) / sum(weight for _, weight in kept)
    median = np.median(means if len(tasks) > 1 else tasks[0])
    return [np.mean(means), median, iqm, 1 - sum(min(x, 1) * w for x, w in runs)]


def plain_improvement(ours, theirs):
    return np.mean(
        [
            np.mean([(x > y) + (x == y) / 2 for x in own for y in other])
            for own, other in zip(ours, theirs, strict=True)
        ]
    )


def plain_profile(tasks, thresholds):
    return [np.mean([np.mean(np.array(task) > tau) for task in tasks]) for tau in thresholds]


@given(SUITES)
def test_aggregates_of_unequal_runs(tasks):
    result = aggregate_scores(tidy(a=tasks), "score", resamples=10)
    assert list(result) == ["policy", "statistic", "value", "low", "high"]
    assert list(result.statistic) == ["mean", "median", "iqm", "optimality_gap"]
    assert list(result.value) == pytest.approx(plain_aggregates(tasks))


@pytest.mark.parametrize("shape", [(1, 3), (3, 4), (7, 7), (26, 10), (12, 3), (100, 49)])
def test_iqm_of_equal_runs_is_the_trimmed_mean(shape):
    scores = np.random.default_rng(0).lognormal(size=shape)
    iqm = aggregate_scores(tidy(a=scores), "score", resamples=1).value[2]
    assert iqm == pytest.approx(stats.trim_mean(scores.ravel(), 0.25), rel=1e-12)


@given(SUITES, SUITES, st.data())
def test_each_resample_has_the_statistics_of_its_runs(ours, theirs, data):
    ours, theirs = ours[: len(theirs)], theirs[: len(ours)]
    generator = np.random.default_rng(data.draw(st.integers(0, 99)))
    a, b = (
        Urn(np.concatenate(tasks), np.arange(len(tasks)).repeat([*map(len, tasks)]))
        for tasks in (ours, theirs)
    )
    picks, rival_picks = a.resample(3, generator), b.resample(3, generator)
    assert (a.first[picks] == a.first).all()
    thresholds = np.array([-2, 0, 0.3, 1, 2])
    for row in range(3):
        drawn = np.split(a.scores[picks[row]], a.starts[1:])
        rival = np.split(b.scores[rival_picks[row]], b.starts[1:])
        assert statistics.aggregates(a, list(statistics.AGGREGATES))(picks)[row] == pytest.approx(
            plain_aggregates(drawn)
        )
        assert statistics.improvement(a, b)(picks, rival_picks)[row] == pytest.approx(
            [plain_improvement(drawn, rival)]
        )
        assert statistics.profile(a, thresholds)(picks)[row] == pytest.approx(
            plain_profile(drawn, thresholds)
        )


def test_intervals_agree_with_scipy():
    generator = np.random.default_rng(1)
    tasks = [generator.lognormal(0.3 * task - 1, 0.6, 10 + task) for task in range(5)]
    expected = stats.bootstrap(
        tasks,
        lambda *drawn: plain_aggregates(drawn),
        vectorized=False,
        n_resamples=2_000,
        method="percentile",
        random_state=generator,
    ).confidence_interval
    result = aggregate_scores(tidy(a=tasks), "score", bootstrap="stratified")
    for ours, theirs in zip((result.low, result.high), expected, strict=True):
        assert (abs(ours - theirs) < 0.06 * (expected.high - expected.low)).all()


def test_a_profile_interval_is_binomial():
    result = performance_profile(
        tidy(a=[range(20)]), "score", thresholds=[19, 11.5, -1], bootstrap="stratified"
    )
    low, high = stats.binom.ppf([0.025, 0.975], 20, 0.4) / 20
    expected = [[-1, 1, 1, 1], [11.5, 0.4, low, high], [19, 0, 0, 0]]
    np.testing.assert_allclose(result[["threshold", "value", "low", "high"]], expected)


def test_default_thresholds_span_all_policies():
    result = performance_profile(tidy(a=[[0, 1]], b=[[1, 5]]), "score")
    assert result.threshold.tolist() == [*np.linspace(0, 5, 101)] * 2


def test_improvement_is_mann_whitney_on_shared_tasks():
    ours, theirs = np.random.default_rng(0).integers(0, 6, (2, 4, 12))
    table = tidy(a=ours, b=theirs[:3, :10])
    with pytest.warns(UserWarning, match=r"not all policies have \(missing for 'b'\): task '3'"):
        higher = probability_of_improvement(table, "score", baseline="b")
        lower = probability_of_improvement(table, "score", baseline="b", higher_is_better=False)
    expected = stats.mannwhitneyu(ours[:3], theirs[:3, :10], axis=1).statistic.mean() / 120
    assert higher.iloc[0, :3].tolist() == ["a", "b", pytest.approx(expected)]
    assert higher.low[0] < expected < higher.high[0]
    assert lower.value[0] == pytest.approx(1 - expected)


def test_only_the_seed_moves_an_interval():
    first, second = np.random.default_rng(0).normal(size=(2, 12, 10))
    alone = aggregate_scores(tidy(b=second), "score", resamples=1_000)
    mixed = tidy(a=first, b=second).sample(frac=1, random_state=0).astype({"task": str})
    together = aggregate_scores(mixed, "score", resamples=1_000)
    assert together[4:].to_numpy().tolist() == alone.to_numpy().tolist()
    other = aggregate_scores(tidy(b=second), "score", resamples=1_000, seed=1)
    assert other.value.equals(alone.value) and (other.low != alone.low).all()


def test_memory_does_not_grow_with_resamples(monkeypatch):
    table = tidy(a=np.random.default_rng(0).normal(size=(3, 10)))
    exact = aggregate_scores(table, "score", resamples=200_000)
    monkeypatch.setattr(bootstrap, "_HELD", 40_000)
    peaks = []
    for resamples in 20_000, 200_000:
        tracemalloc.start()
        in_rounds = aggregate_scores(table, "score", resamples=resamples)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
    np.testing.assert_allclose(in_rounds[["low", "high"]], exact[["low", "high"]], atol=1e-3)


def test_rows_of_one_run_are_averaged():
    table = pd.concat([tidy(a=[[0, 4]]), tidy(a=[[2]])])
    assert aggregate_scores(table, "score").value[0] == 2.5


def test_one_run_per_task_gives_no_interval():
    with pytest.warns(UserWarning, match="No interval, which takes two"):
        result = aggregate_scores(tidy(a=[[1], [3]]), "score")
    assert result.value[0] == 2 and result[["low", "high"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("policies", "options", "note"),
    [
        ({"a": [range(10), range(9)]}, {"bootstrap": "stratified"}, "fewer than 10 runs of a task"),
        ({"a": [range(10)]}, {"resamples": 999}, "999 resamples"),
        ({"a": [range(10)], "b": [range(10)] * 2}, {}, "missing for 'a'.: task '1'"),
        ({"a": [range(10), [1]]}, {}, "one run adds no noise"),
        ({"a": [[*range(10), np.nan]]}, {"failed": "drop"}, "Left out 1 failure: .* seed '10'"),
    ],
)
def test_warnings(policies, options, note):
    for function in aggregate_scores, performance_profile:
        with pytest.warns(UserWarning, match=note) as caught:
            function(tidy(**policies), "score", **options)
        assert len(caught) == 1


def test_a_policy_without_scores_keeps_its_rows():
    table = tidy(a=[[np.nan]], b=[[1, 2]])
    with pytest.warns(UserWarning):
        results = [
            aggregate_scores(table, "score", failed="drop"),
            performance_profile(table, "score", failed="drop"),
            probability_of_improvement(table, "score", baseline="b", failed="drop"),
        ]
    for result in results:
        assert result.value.isna().equals(result.policy == "a")


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (aggregate_scores, {"resamples": 0}, "`resamples`"),
        (aggregate_scores, {"seed": None}, "`seed`"),
        (aggregate_scores, {"run": "trial"}, "`run=` to name one of"),
        (aggregate_scores, {"resamples": 10**6 + 1}, "at most 1,000,000"),
        (performance_profile, {"thresholds": []}, "`thresholds=`"),
        (performance_profile, {"thresholds": [np.nan]}, "`thresholds=`"),
        (probability_of_improvement, {"baseline": "a"}, "a policy besides"),
    ],
)
def test_bad_arguments(function, options, message):
    with raises(ValueError, message):
        function(tidy(a=[[1, 2]]), "score", **options)


@pytest.mark.parametrize("tasks", [[[0, 1], [0, 2, 3, 4]], [[0, 2, 3, 4], [0, 1]]])
def test_the_names_of_tasks_do_not_break_ties_in_the_iqm(tasks):
    # The zeros weigh 1/8 and 1/4. Only the lighter is dropped, and so are 3 and 4.
    assert aggregate_scores(tidy(a=tasks), "score", resamples=1).value[2] == pytest.approx(0.8)


def test_runs_that_never_differ_have_no_interval():
    with pytest.warns(UserWarning, match="scores do not vary"):
        result = aggregate_scores(tidy(a=[[0] * 10, [1] * 10]), "score", resamples=1_000)
    assert result.value[0] == 0.5 and result[["low", "high"]].isna().all(axis=None)


def test_scenes_count_as_tasks():
    table = tidy(a=np.random.default_rng(0).random((6, 3)))
    scenes = table.assign(scene=table.task % 3, task=table.task // 3)
    assert aggregate_scores(scenes, "score").equals(aggregate_scores(table, "score"))


def test_the_chance_follows_the_direction_of_the_name():
    table = tidy(a=[[1, 2]], b=[[3, 4]])

    def chance(name):
        named = table.rename(columns={"score": name})
        return probability_of_improvement(named, name, baseline="b").value.item()

    assert (chance("reward"), chance("regret")) == (0, 1)
    with raises(ValueError, "does not say which way is better. Give `lower_is_better=`"):
        chance("length")


def test_the_gap_is_left_out_where_a_shortfall_from_one_means_nothing():
    for options in {"lower_is_better": True}, {"scale": {"score": 100}}:
        result = aggregate_scores(tidy(a=[[0.2, 0.5]]), "score", **options)
        assert list(result.statistic) == ["mean", "median", "iqm"]


def test_a_few_runs_that_all_win_do_not_make_the_chance_certain():
    with pytest.warns(UserWarning, match="same in every resample: 'a' against 'b'"):
        result = probability_of_improvement(
            tidy(a=[[4, 5, 6]], b=[[1, 2, 3]]), "score", baseline="b"
        )
    assert result.value.item() == 1 and result[["low", "high"]].isna().all(axis=None)
