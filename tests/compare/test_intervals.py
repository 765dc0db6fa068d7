"""Intervals and p-values, against scipy and plain loops."""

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
    learning_curves,
    performance_profile,
    probability_of_improvement,
)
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


def test_stratified_intervals_are_those_of_the_first_release():
    scores = np.arange(30).reshape(2, 3, 5) ** 2 % 17 / 10
    table = tidy(a=scores[0], b=scores[1])[:-2]
    options = {"resamples": 1_000, "seed": 7, "bootstrap": "stratified"}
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
    assert "adds no noise" in notes_of(
        aggregate_scores, tidy(a=tasks), "score", bootstrap="rescaled"
    )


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


@pytest.mark.parametrize("bootstrap", ["auto", "rescaled", "shared"])
def test_shares_and_gaps_stay_in_their_range(bootstrap):
    table = tidy(a=[[0, 2, 3]], b=[[1, 1, 2.5]])
    chance = probability_of_improvement(table, "score", baseline="b", bootstrap=bootstrap)
    profile = performance_profile(table, "score", thresholds=[1.5], bootstrap=bootstrap)
    assert pd.concat([chance, profile])[ENDS].to_numpy().tolist() == [[0, 1]] * 3
    assert aggregate_scores(table, "score", bootstrap=bootstrap).low[3] == 0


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
    assert aggregate_scores(table, "score", task=None, run=None).low.isna().all()


def test_raw_scores_get_a_note_about_the_gap():
    raw, normalised = tidy(a=[[200, 900, -300]]), tidy(a=[[0.2, 0.9, 40]])
    assert "`normalize=`" in notes_of(aggregate_scores, raw, "score")
    assert "normalize" not in notes_of(aggregate_scores, normalised, "score")


@pytest.mark.parametrize(("wins", "units"), [(20, 20), (0, 5), (3, 7)])
def test_units_of_0_or_1_get_wilsons_interval(wins, units):
    table = one_per_scene(a=np.arange(units) < wins)
    result = compare_policies(table, "rri", bounds=(0, 1), confidence=0.9)
    expected = stats.binomtest(wins, units).proportion_ci(0.9, "wilson")
    assert result.summary.loc["a", ENDS].tolist() == pytest.approx(list(expected), abs=1e-15)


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
@unchecked()
def test_a_bounded_interval_holds_its_mean_and_no_more_than_the_bounds(scores):
    row = compare_policies(one_per_scene(a=scores), "rri", bounds=(-3, 7)).summary.loc["a"]
    assert -3 <= row.low <= row["mean"] + 1e-12 and row["mean"] - 1e-12 <= row.high <= 7


def test_unpaired_is_welch():
    a, b = [1.0, 4, 2, 8], [9.0, 7, 8.5]
    table = one_per_scene(a=a, b=b, c=[1]).assign(scene=range(8))
    with raises(ValueError, "No scene has a 'rri' of every policy.*`paired=False`"):
        compare_policies(table, "rri", baseline="a")
    result = compare_policies(table, "rri", baseline="a", paired=False, confidence=0.8)
    test = stats.ttest_ind(b, a, equal_var=False)
    expected = [np.mean(b) - 3.75, *test.confidence_interval(0.8), test.pvalue, test.pvalue, 7]
    assert result.differences.loc["b"].tolist() == pytest.approx(expected)
    assert result.differences.loc["c"].isna().tolist() == [False, True, True, True, True, False]
    assert "Difference from a, unpaired" in str(result) and "Left out" not in str(result)
    assert result.plot()[1].collections[0].get_offsets()[:, 0].tolist() == [3.25, 4.75, 5.25]
    with raises(ValueError, "`paired=True`"):
        result.recovered_fraction("b", oracle="c")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": (0, 1)}, "within `bounds=`, from 0 to 1, got 1.5"),
        ({"bounds": (2, 0)}, "the lower one first"),
        ({"bounds": (1, None)}, "from 1 to inf, got 0"),
        ({"bounds": 2}, "two numbers"),
        ({"paired": "no"}, "`paired=` to be a bool"),
        ({"interval": "z"}, "one of 'auto', 't'"),
    ],
)
def test_bad_options(options, message):
    with raises(ValueError, message):
        compare_policies(one_per_scene(a=[0, 1.5, 0]).assign(scene=0), "rri", **options)


def test_the_shared_bootstrap_needs_a_complete_grid():
    table = tidy(a=np.random.default_rng(0).normal(size=(3, 5)))[:-1]
    with raises(ValueError, "the same runs in every task .* 'a' lacks some"):
        aggregate_scores(table, "score", bootstrap="shared")
    with raises(ValueError, "to be one of 'auto', 'stratified', 'rescaled', 'shared'"):
        aggregate_scores(table, "score", bootstrap="bca")


def trained(seed, spread=1.0, lacking=0):
    """Policies with 3 and 4 models, each scored on 8 scenes."""
    rng = np.random.default_rng(seed)
    scores = {
        name: rng.normal(size=(8, n)) + rng.normal(0, spread, n) for name, n in [("a", 3), ("b", 4)]
    }
    table = tidy(**scores).rename(columns={"task": "scene"})
    return table.drop(index=[1, 5, 30][:lacking])


def scene_means(rows):
    return rows.groupby("scene").score.mean().to_numpy()


def jackknife(rows, statistic):
    without = [statistic(rows[rows.seed != seed]) for seed in rows.seed.unique()]
    return (len(without) - 1) * np.var(without, axis=0), len(without) - 1


def b_and_r(rows):
    between, degrees = jackknife(rows, lambda own: scene_means(own).mean())
    cells = rows.groupby("scene").score
    return between, (cells.var() / cells.size()).sum() / cells.ngroups**2, degrees


def skewed_reach(values, confidence):
    t, g = stats.t.ppf((1 + confidence) / 2, len(values) - 1), stats.skew(values)
    extra = abs(g) * (2 * t**2 + 1) / (3 * len(values) ** 0.5)
    return stats.sem(values) * np.array([t + extra * (g < 0), t + extra * (g > 0)])


@given(
    st.integers(0, 999), st.sampled_from([0, 1.0]), st.integers(0, 3), st.sampled_from([0.8, 0.95])
)
@unchecked()
def test_the_margins_for_seeds_and_skew(seed, spread, lacking, confidence):
    table, tail = trained(seed, spread, lacking), (1 + confidence) / 2
    a, b = (table[table.policy == name] for name in "ab")
    result = compare_policies(table, "score", baseline="a", confidence=confidence)

    between, independent, degrees = b_and_r(a)
    margin = stats.t.ppf(tail, degrees) * max(between - independent, 0) ** 0.5
    reach = np.hypot(skewed_reach(scene_means(a), confidence), margin)
    expected = scene_means(a).mean() + reach * [-1, 1]
    assert result.summary.loc["a", ENDS].tolist() == pytest.approx(expected)

    between, independent, degrees = np.transpose([b_and_r(a), b_and_r(b)])
    degrees = between.sum() ** 2 / (between**2 / degrees).sum()
    margin = stats.t.ppf(tail, degrees) * max(between.sum() - independent.sum(), 0) ** 0.5
    gaps = scene_means(b) - scene_means(a)
    reach = np.hypot(stats.t.ppf(tail, 7) * stats.sem(gaps), margin)
    expected = [gaps.mean() - reach, gaps.mean() + reach]
    assert result.differences.loc["b", ENDS].tolist() == pytest.approx(expected)


def test_repeats_and_textbook_intervals_have_no_seed_margin():
    table = trained(0, spread=5)
    a, b = (scene_means(table[table.policy == name]) for name in "ab")
    plain = list(stats.ttest_rel(b, a).confidence_interval())
    for options in {"repeats": "seed"}, {"interval": "t"}:
        result = compare_policies(table, "score", baseline="a", **options)
        assert result.differences.loc["b", ENDS].tolist() == pytest.approx(plain)
        assert result.notes == ()
    own_labels = compare_policies(table.assign(seed=table.index), "score", baseline="a")
    assert own_labels.differences.loc["b", ENDS].tolist() == pytest.approx(plain)
    assert 'give `repeats="seed"`' in compare_policies(table, "score", baseline="a").notes[0]


def test_models_that_each_have_scenes_of_their_own_widen_the_interval():
    scores = np.random.default_rng(0).normal(0, 0.01, 30) + np.repeat([0, 1, 2], 10)
    table = one_per_scene(a=scores).assign(seed=np.repeat([0, 1, 2], 10))
    row = compare_policies(table, "rri").summary.loc["a"]
    assert row.high - 1 == pytest.approx(stats.t.ppf(0.975, 2) * stats.sem([0, 1, 2]), rel=0.05)


def test_the_default_bootstrap_is_the_rescaled_one_with_the_seed_margin():
    table = trained(1).query("policy == 'b'").rename(columns={"scene": "task"})

    def statistics(rows):
        return plain_aggregates([own.score.tolist() for _, own in rows.groupby("task")])

    rng, tasks = np.random.default_rng(0), table.score.to_numpy().reshape(8, 4)
    resampled = [plain_aggregates([rng.choice(task, 3) for task in tasks]) for _ in range(500)]
    between, degrees = jackknife(table, statistics)
    margin = stats.t.ppf(0.975, degrees) * (between - np.var(resampled, axis=0)) ** 0.5
    rescaled = aggregate_scores(table, "score", bootstrap="rescaled")
    result = aggregate_scores(table, "score")
    reach = np.hypot(rescaled.high - rescaled.value, margin)
    np.testing.assert_allclose(result.high - result.value, reach, rtol=0.02)
    assert aggregate_scores(table, "score", repeats="seed").equals(rescaled)
    assert aggregate_scores(table, "score", interval="t").equals(rescaled)
    narrow = aggregate_scores(table, "score", confidence=0.5)
    assert (narrow.high < result.high).all() and (narrow.low >= result.low).all()


def test_a_band_over_scenes_is_about_the_interval_of_the_table():
    table = trained(2, spread=2)
    steps = pd.concat([table.assign(step=1), table.assign(step=2)])
    band = learning_curves(steps, "score", statistic="mean").query("step == 2")
    means = compare_policies(steps, "score").summary
    np.testing.assert_allclose(band.value, means["mean"])
    np.testing.assert_allclose(band.high - band.low, means.high - means.low, rtol=0.05)


def test_fixed_tasks_weigh_the_same_and_their_runs_vary():
    rng = np.random.default_rng(0)
    a, b = ([rng.normal(100 * task, 1 + task, n + task) for task in range(3)] for n in (3, 5))
    table = tidy(a=a, b=b).assign(seed=lambda rows: rows.index)
    row = compare_policies(table, "score", baseline="a", same_scale=True).differences.loc["b"]
    variances = np.array([stats.sem(runs) ** 2 / 9 for runs in a + b])
    degrees = variances.sum() ** 2 / (variances**2 / [len(runs) - 1 for runs in a + b]).sum()
    gap = np.mean([y.mean() - x.mean() for x, y in zip(a, b, strict=True)])
    expected = stats.t.interval(0.95, degrees, gap, variances.sum() ** 0.5)
    assert row[ENDS].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("top", [1, 100])
def test_differences_of_rates(top):
    table = one_per_scene(new=[top] * 7 + [0], old=[top] * 3 + [0] * 5)
    paired = compare_policies(table, "rri", baseline="old").differences.loc["new"]
    error = ((0.5 + 0.1 - 0.4**2) / 10) ** 0.5  # 4 + 1 wins and 0 + 1 losses in 8 + 2 scenes.
    assert (paired[ENDS] / top).tolist() == pytest.approx([0.4 - Z * error, 0.4 + Z * error])
    assert paired.p_value == pytest.approx(2 * stats.norm.sf(0.4 / error))
    runs = table.rename(columns={"scene": "seed"})
    unpaired = compare_policies(runs, "rri", baseline="old").differences.loc["new"]
    error = (0.8 * 0.2 / 10 + 0.4 * 0.6 / 10) ** 0.5
    assert (unpaired[ENDS] / top).tolist() == pytest.approx([0.4 - Z * error, 0.4 + Z * error])
    assert paired.difference == unpaired.difference == 0.5 * top


@given(st.integers(0, 999), st.sampled_from(["scene", "task"]), st.booleans())
@unchecked()
def test_p_is_the_level_at_which_the_interval_touches_zero(seed, role, binary):
    table = trained(seed).rename(columns={"scene": role})
    if binary:
        table = table.assign(score=table.score > 0).query(
            "seed == 0" if role == "scene" else "seed < 9"
        )

    def row(**options):
        result = compare_policies(table, "score", baseline="a", same_scale=True, **options)
        return result.differences.loc["b"]

    p = row().p_value
    assert 0 < p <= 1
    if 1e-6 < p < 1 - 1e-6:
        assert row(confidence=1 - p)[ENDS].abs().min() == pytest.approx(0, abs=1e-7)


def test_scores_that_do_not_vary_get_exact_tests_and_no_interval():
    table = one_per_scene(a=[0.6, 0.8, 0.1, 0.35], b=[0.7, 0.9, 0.2, 0.45])
    row = compare_policies(table, "rri", baseline="a").differences.loc["b"]
    assert row.p_value == stats.binomtest(4, 4).pvalue and row[ENDS].isna().all()

    a, b = [0.1] * 3, [0.3] * 4
    result = compare_policies(tidy(a=[a], b=[b]), "score", baseline="a")
    exact = stats.permutation_test((b, a), lambda x, y: np.mean(x) - np.mean(y)).pvalue
    assert result.differences.p_value.item() == pytest.approx(exact)
    assert result.summary[ENDS].isna().all(axis=None) and "do not vary" in result.notes[0]


def test_bounds_may_be_one_sided_and_a_distance_stops_at_zero():
    table = one_per_scene(a=[0.1, 0.2, 3])
    free = compare_policies(table, "rri").summary.loc["a"]
    assert free.low < 0 and free.high > 4
    for name, bounds, ends in [
        ("rri", (0, None), [0, free.high]),
        ("rri", (-math.inf, 4), [free.low, 4]),
        ("chamfer_distance", None, [0, free.high]),
        ("loss", None, [free.low, free.high]),
    ]:
        result = compare_policies(table.rename(columns={"rri": name}), name, bounds=bounds)
        assert result.summary.loc["a", ENDS].tolist() == ends


def test_simulated_coverage():
    """A few cases of the benchmark, with room for the noise of so few experiments."""
    default = {"textbook": False}
    with unchecked():
        assert coverage.scenes_by_seeds(30, 3, 1, trials=300, **default)[0] >= 0.93
        assert coverage.tasks_by_runs(10, 5, 0.5, trials=100, **default)[:2].min() >= 0.9
        assert coverage.paired_successes(5, **default) >= 0.92
        assert coverage.mean_of(coverage.log_normal, 20, trials=1_000, **default) >= 0.9
        assert coverage.fraction(10, 0.5, trials=200, **default) >= 0.92


def test_scenes_with_one_run_bring_no_difficulty_into_the_seed_margin():
    rng = np.random.default_rng(0)
    rows = [
        (policy, scene, seed, 0.02 * scene + lead + rng.normal(0, 0.005))
        for policy, lead in {"a": 0, "b": 0.03}.items()
        for scene in range(30)
        for seed in range(3 if scene < 10 else 1)
    ]
    table = pd.DataFrame(rows, columns=["policy", "scene", "seed", "score"])
    for own in table, table.query("seed == 0").eval("seed = scene // 10"):
        row = compare_policies(own, "score", baseline="a").differences.loc["b"]
        assert 0.01 < row.low < 0.03 < row.high < 0.05


def test_a_model_with_most_scenes_brings_its_luck_to_all_of_them():
    rows = [
        ("a", x, seed, [0, 1, 2][seed]) for x in range(30) for seed in range(3 if x < 10 else 1)
    ]
    table = pd.DataFrame(rows, columns=["policy", "scene", "seed", "score"])
    row = compare_policies(table, "score").summary.loc["a"]
    weights = np.array([20 + 10 / 3, 10 / 3, 10 / 3]) / 30  # The models' spread is 1.
    expected = stats.t.ppf(0.975, 2) * np.linalg.norm(weights)
    assert row["mean"] - row.low == pytest.approx(expected, rel=0.1)
