"""The options for intervals that would otherwise be too narrow."""

import math
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks import coverage
from rri_metrics.compare import (
    aggregate_scores,
    compare_policies,
    performance_profile,
    probability_of_improvement,
)
from rri_metrics.compare._student import friedman_test, wilson_interval
from tests.compare.test_aggregate import plain_aggregates, plain_improvement, tidy
from tests.compare.test_comparison import one_per_scene
from tests.support import raises, unchecked

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ENDS = ["low", "high"]
Z = stats.norm.ppf(0.975)


def notes_of(function, *args, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*args, **options)
    return "\n".join(str(warning.message) for warning in caught)


def stretched(value, resampled, degrees):
    ends = np.quantile(resampled, [0.025, 0.975], axis=0)
    return (value + (ends - value) * stats.t.ppf(0.975, degrees) / Z).T


def test_the_default_intervals_are_those_of_the_first_release():
    scores = np.arange(30).reshape(2, 3, 5) ** 2 % 17 / 10
    table = tidy(a=scores[0], b=scores[1])[:-2]
    options = {"resamples": 1_000, "seed": 7}
    found = [
        aggregate_scores(table, "score", **options),
        probability_of_improvement(table, "score", baseline="b", **options),
        performance_profile(table, "score", thresholds=[0.5], **options),
    ]
    low = [
        0.633167,
        0.58,
        0.555278,
        0.153333,
        0.693333,
        0.56,
        0.642308,
        0.246667,
        0.286611,
        0.466667,
        0.466667,
    ]
    high = [
        1.133333,
        1.24,
        1.255556,
        0.48,
        1.0045,
        1.366667,
        1.096389,
        0.44,
        0.713333,
        0.866667,
        0.666667,
    ]
    np.testing.assert_allclose(pd.concat(found)[ENDS].T, [low, high], atol=1e-6)


def test_rescaled_agrees_with_a_plain_loop():
    rng = np.random.default_rng(0)
    tasks = [rng.normal(0.5, spread, runs) for spread, runs in [(1, 5), (0.2, 8), (0.4, 6)]]
    errors = np.array([task.var(ddof=1) / len(task) for task in tasks])
    degrees = errors.sum() ** 2 / (errors**2 / [4, 7, 5]).sum()
    tasks.append(np.array([3.0]))
    resampled = [
        plain_aggregates([rng.choice(task, max(len(task) - 1, 1)) for task in tasks])
        for _ in range(3_000)
    ]
    expected = stretched(np.array(plain_aggregates(tasks)), resampled, degrees)
    result = aggregate_scores(tidy(a=tasks), "score", bootstrap="rescaled")
    assert result.value.tolist() == pytest.approx(plain_aggregates(tasks))
    assert (abs(result[ENDS].to_numpy() - expected) < 0.06 * np.diff(expected)).all()
    assert "held fixed" in notes_of(aggregate_scores, tidy(a=tasks), "score", bootstrap="rescaled")


def test_shared_agrees_with_a_plain_loop():
    rng = np.random.default_rng(0)
    ours, theirs = rng.normal(0.5, 0.2, (2, 4, 8)) + rng.normal(0, 0.15, (2, 1, 8))
    table = tidy(a=ours, b=theirs).sample(frac=1, random_state=0)
    draws = rng.integers(0, 8, (2_000, 2, 7))
    value = np.array([*plain_aggregates(ours), plain_improvement(ours, theirs)])
    resampled = [
        [*plain_aggregates(ours[:, a]), (ours[:, a, None] > theirs[:, None, b]).mean()]
        for a, b in draws
    ]
    expected = stretched(value, resampled, 7)
    expected[4] = expected[4].clip(0, 1)
    result = pd.concat(
        [
            aggregate_scores(table, "score", bootstrap="shared")[:4],
            probability_of_improvement(table, "score", baseline="b", bootstrap="shared"),
        ]
    )
    assert result.value.tolist() == pytest.approx(value)
    assert (abs(result[ENDS].to_numpy() - expected) < 0.06 * np.diff(expected)).all()


def test_the_rescaled_chance_needs_no_common_scale():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 3, 4))
    plain, scaled = (
        probability_of_improvement(
            tidy(a=ours * scale, b=theirs * scale), "score", baseline="b", bootstrap="rescaled"
        )
        for scale in (1, np.array([[1], [1e6], [1e-3]]))
    )
    assert plain.equals(scaled)


@pytest.mark.parametrize("bootstrap", ["rescaled", "shared"])
def test_shares_and_gaps_stay_in_their_range(bootstrap):
    table = tidy(a=[[0, 2, 3]], b=[[1, 1, 2.5]])
    chance = probability_of_improvement(table, "score", baseline="b", bootstrap=bootstrap)
    profile = performance_profile(table, "score", thresholds=[1.5], bootstrap=bootstrap)
    assert pd.concat([chance, profile])[ENDS].to_numpy().tolist() == [[0, 1]] * 3
    assert aggregate_scores(table, "score", bootstrap=bootstrap).low[3] == 0


@pytest.mark.parametrize(
    ("design", "runs", "kind"),
    [
        (coverage.Design(), 3, "rescaled"),
        (coverage.Design(1), 5, "rescaled"),
        (coverage.Design(20, shared=0.5), 5, "shared"),
    ],
)
def test_few_runs_are_covered(design, runs, kind):
    with unchecked():
        shares = coverage.few_runs(design, runs, coverage.SHAPES["normal"], 100, [kind])
    assert shares[[0, 2]].min() >= 0.9


def test_friedman_agrees_with_scipy():
    scores = np.random.default_rng(0).integers(0, 4, (9, 5))
    expected = stats.friedmanchisquare(*scores.T).pvalue
    assert friedman_test(stats.rankdata(scores, axis=1)) == pytest.approx(expected)


def test_notes_name_the_bootstrap_that_helps():
    rng = np.random.default_rng(0)
    apart = rng.normal(size=(12, 5))
    together = tidy(a=apart + np.arange(5))[:-1]

    def notes(table, bootstrap):
        return notes_of(aggregate_scores, table, "score", bootstrap=bootstrap, resamples=1_000)

    assert 'bootstrap="rescaled"' in notes(tidy(a=apart), "stratified")
    assert notes(tidy(a=apart), "rescaled") == ""
    assert 'bootstrap="shared"' in notes(together, "stratified")
    assert 'bootstrap="shared"' in notes(together, "rescaled")
    assert notes(together[:-4], "shared") == ""
    with raises(ValueError, "'a' has no run '4' of task '11'"):
        notes(together, "shared")
    with raises(ValueError, "`bootstrap` to be one of 'stratified', 'rescaled', 'shared'"):
        notes(together, "bca")


def test_one_task_and_one_run_need_no_column():
    table = tidy(a=[[1, 2, 6]], b=[[0, 1, 1]])
    for function, options in [
        (aggregate_scores, {}),
        (performance_profile, {}),
        (probability_of_improvement, {"baseline": "b"}),
    ]:
        alone = function(table.drop(columns="task"), "score", task=None, **options)
        assert alone.equals(function(table, "score", **options))
    result = aggregate_scores(table.drop(columns="task"), "score", task="seed", run=None)
    assert result.value[0] == 3 and result.low.isna().all()
    notes = notes_of(aggregate_scores, table, "score", task=None, run=None)
    assert "same policy were averaged into one run" in notes


def test_raw_scores_get_a_note_about_the_gap():
    raw, normalised = tidy(a=[[200, 900, -300]]), tidy(a=[[0.2, 0.9, 40]])
    assert "`normalize_scores`" in notes_of(aggregate_scores, raw, "score")
    assert "normalize" not in notes_of(aggregate_scores, normalised, "score")


@pytest.mark.parametrize(("wins", "units"), [(20, 20), (0, 5), (3, 7)])
def test_units_of_0_or_1_get_wilsons_interval(wins, units):
    table = one_per_scene(a=np.arange(units) < wins)
    result = compare_policies(table, "rri", bounds=(0, 1), confidence=0.9)
    expected = stats.binomtest(wins, units).proportion_ci(0.9, "wilson")
    assert result.summary.loc["a", ENDS].tolist() == pytest.approx(list(expected), abs=1e-15)
    assert "no width" not in str(result)


@pytest.mark.parametrize("percent", [[99, 100, 62, 95], [80] * 4])
def test_other_units_count_as_many_as_would_vary_alike(percent):
    shares = np.array(percent) / 100
    p, t = shares.mean(), stats.t.ppf(0.975, 3)
    n = p * (1 - p) / stats.sem(shares) ** 2 if np.ptp(shares) else 4
    margin = t * math.sqrt(p * (1 - p) / n + t**2 / (4 * n**2))
    expected = [100 * (p + t**2 / (2 * n) + m) / (1 + t**2 / n) for m in (-margin, margin)]
    result = compare_policies(one_per_scene(a=percent), "rri", bounds=(0, 100))
    assert result.summary.loc["a", ENDS].tolist() == pytest.approx(expected)


@given(st.lists(st.floats(-3, 7) | st.sampled_from([-3, 7]), min_size=2, max_size=9))
def test_a_bounded_interval_holds_its_mean_and_no_more_than_the_bounds(scores):
    row = compare_policies(one_per_scene(a=scores), "rri", bounds=(-3, 7)).summary.loc["a"]
    assert -3 <= row.low <= row["mean"] + 1e-12 and row["mean"] - 1e-12 <= row.high <= 7


@pytest.mark.parametrize("scores", list(coverage.BOUNDED)[:4])
def test_bounded_intervals_cover_from_five_units(scores):
    draw, rng = coverage.BOUNDED[scores], np.random.default_rng(0)
    intervals = np.array([wilson_interval(draw(rng, 5), (0, 1), 0.95) for _ in range(500)])
    assert coverage.covers(draw(rng, 10**5).mean(), intervals).mean() >= 0.9


def test_unpaired_is_welch():
    a, b = [1.0, 4, 2, 8], [9.0, 7, 8.5]
    table = one_per_scene(a=a, b=b, c=[1]).assign(scene=range(8))
    assert "`paired=False`" in notes_of(compare_policies, table, "rri", baseline="a")
    result = compare_policies(table, "rri", baseline="a", paired=False, confidence=0.8)
    test = stats.ttest_ind(b, a, equal_var=False)
    expected = [np.mean(b) - 3.75, *test.confidence_interval(0.8), test.pvalue, test.pvalue, 7]
    assert result.differences.loc["b"].tolist() == pytest.approx(expected)
    assert result.differences.loc["c"].isna().tolist() == [False, True, True, True, True, False]
    assert "Difference from a, unpaired" in str(result) and "Pairing" not in str(result)
    assert result.plot()[1].collections[0].get_offsets()[:, 0].tolist() == [3.25, 4.75, 5.25]
    with raises(ValueError, "`paired=True`"):
        result.recovered_fraction("b", oracle="c")


@pytest.mark.parametrize("scores", [[1] * 20, [1] * 19 + [0], [0, 1, 1]])
def test_notes_about_rates_name_bounds(scores):
    assert "`bounds`" in notes_of(compare_policies, one_per_scene(a=scores), "rri")
    assert "`bounds`" not in notes_of(
        compare_policies, one_per_scene(a=scores), "rri", bounds=(0, 1)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": (0, 1)}, "within `bounds`, from 0 to 1, got 1.5 in row 1"),
        ({"bounds": (2, 0)}, "within `bounds`"),
        ({"bounds": (0, math.inf)}, "two different finite numbers"),
        ({"bounds": 2}, "two different finite numbers"),
        ({"paired": "no"}, "`paired` to be a bool"),
    ],
)
def test_bad_options(options, message):
    with raises(ValueError, message):
        compare_policies(one_per_scene(a=[0, 1.5, 0]).assign(scene=0), "rri", **options)
