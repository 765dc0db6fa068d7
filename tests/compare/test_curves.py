import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rri_metrics import compare
from rri_metrics.compare import final_scores, learning_curves, normalize_scores
from tests.compare.test_aggregate import plain_aggregates, tidy
from tests.compare.test_intervals import notes_of
from tests.support import raises

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RUN = st.lists(st.tuples(st.integers(0, 30), st.integers(-8, 8)), min_size=1, max_size=8)
SUITES = st.lists(st.lists(RUN, min_size=1, max_size=3), min_size=1, max_size=2)


def logged(**policies):
    """Each policy is a list of tasks, of runs, of (step, score)."""
    rows = [
        (name, task, seed, step, score)
        for name, tasks in policies.items()
        for task, runs in enumerate(tasks)
        for seed, run in enumerate(runs)
        for step, score in run
    ]
    return pd.DataFrame(rows, columns=["policy", "task", "seed", "step", "score"])


def regular(scores):
    """From an array of policies, tasks, seeds and steps."""
    labels = np.indices(scores.shape).reshape(4, -1).T
    table = pd.DataFrame(labels, columns=["policy", "task", "seed", "step"])
    return table.assign(score=scores.ravel())


@pytest.mark.parametrize("bootstrap", ["auto", "stratified", "rescaled", "shared"])
def test_each_point_is_what_aggregate_scores_gives(bootstrap):
    table = regular(np.random.default_rng(0).normal(size=(2, 3, 4, 3)))
    options = {"bootstrap": bootstrap, "resamples": 500, "seed": 3}
    curves = learning_curves(table.sample(frac=1, random_state=0), "score", **options)
    for step, rows in table.groupby("step"):
        expected = compare.aggregate_scores(rows, "score", **options).query("statistic == 'iqm'")
        columns = ["policy", "value", "low", "high"]
        np.testing.assert_allclose(curves[curves.step == step][columns], expected[columns])


def test_by_task_treats_each_task_as_a_table():
    table = regular(np.random.default_rng(0).normal(size=(2, 11, 3, 4)))[:-12]
    table["step"] *= 1 + table["task"]
    result = learning_curves(table, "score", by_task=True, steps=2, resamples=50)
    assert list(result) == ["policy", "task", "step", "value", "low", "high"]
    for task in 0, 10:
        alone = learning_curves(table[table.task == task], "score", steps=2, resamples=50)
        np.testing.assert_array_equal(result[result.task == task].drop(columns="task"), alone)
    figure, axes = compare.plot_learning_curves(result)
    assert [ax.get_title() for ax in axes] == [str(task) for task in range(11)]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["0", "1"]
    with raises(ValueError, "11 axes"):
        compare.plot_learning_curves(result, plt.subplots()[1])


def test_the_plot_shows_the_bands_and_tells_twelve_policies_apart():
    table = regular(np.random.default_rng(0).normal(size=(12, 1, 3, 2)))
    result = learning_curves(table, "score", resamples=50)
    _, ax = compare.plot_learning_curves(result)
    looks = [(line.get_color(), line.get_linestyle()) for line in ax.lines]
    assert len(set(looks)) == 12
    assert ax.lines[11].get_ydata().tolist() == result.value[-2:].tolist()
    assert set(ax.collections[11].get_paths()[0].vertices[:, 1]) == set(
        result[-2:][["low", "high"]].to_numpy().ravel()
    )
    _, ax = compare.plot_learning_curves(result[result.policy == 11])
    assert (ax.lines[0].get_color(), ax.lines[0].get_linestyle()) == looks[11]
    final = final_scores(table, "score")
    _, ax = compare.plot_performance_profile(
        compare.performance_profile(final, "score", resamples=5)
    )
    assert [(line.get_color(), line.get_linestyle()) for line in ax.lines] == looks
    _, ax = compare.plot_aggregate_scores(compare.aggregate_scores(final, "score", resamples=5))
    assert len({(line.get_color(), line.get_marker()) for line in ax.lines}) == 12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "`steps` to be an integer"),
        ({"steps": 1_000_000}, "at most 10,000 points.*give `at=`"),
        ({"steps": [1, np.nan]}, "finite numbers"),
        ({"statistic": "max"}, "`statistic=` to be one of 'mean'"),
        ({"step": "frame"}, "`step=` to name one of"),
        ({"step": "gaps"}, "finite number in column 'gaps' for every score, got nan in row 1"),
        ({"by_task": True, "task": None}, "`task=` to name a column"),
    ],
)
def test_bad_curves(options, message):
    with raises(ValueError, message):
        learning_curves(logged(a=[[[(0, 1), (1, 2)]]]).assign(gaps=[0, np.nan]), "score", **options)


def test_normalize_scores():
    table = tidy(a=[[2, 4, np.inf], [-10, 0]], b=[[6], [30]]).set_axis([5] * 7)
    before = table.copy()
    assert normalize_scores(table, "score").score.tolist() == [0, 0.5, np.inf, 0, 0.25, 1, 1]
    given = normalize_scores(table, "score", {"0": (0, 2), 1: (0, -10), "other": (0, 0)})
    assert given.score.tolist() == [1, 2, np.inf, 1, 0, 3, -3]
    assert normalize_scores(table, "score", task=None).score.tolist()[:2] == [0.3, 0.35]
    assert normalize_scores(table, "score", {"any": (0, 4)}, task=None).score.iloc[0] == 0.5
    assert table.equals(before) and given.drop(columns="score").equals(table.drop(columns="score"))


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({0: (0, 1)}, "got none for '1'"),
        ({0: (0, 1), 1: (2, 2)}, "`bounds=` of '1' to be two different"),
        ((0, 1), "for each task"),
        (None, "those of '1' do not"),
    ],
)
def test_bad_bounds(bounds, message):
    with raises(ValueError, message):
        normalize_scores(tidy(a=[[0, 1], [500, 500]]), "score", bounds)


def plain_value(run, point):
    """On a grid of every fifth step."""
    if near := [x for step, x in run if abs(step - point) < 2.5]:
        return np.mean(near)
    steps = sorted({step for step, _ in run})
    levels = [np.mean([x for step, x in run if step == own]) for own in steps]
    return np.interp(point, steps, levels, left=np.nan)


@given(SUITES, st.sampled_from(["mean", "median", "iqm", "optimality_gap"]))
def test_a_curve_agrees_with_a_plain_loop(tasks, statistic):
    # Half steps are on no point of the grid, and all runs last from 3.25 to 12.25.
    tasks = [
        [[(s + 0.25, x) for s, x in [(3, 0), *run, (12, 1)]] for run in runs] for runs in tasks
    ]
    grid, expected = [0, 5, 10, 15, 20, 25], {}
    shortest = min(max(run)[0] for runs in tasks for run in runs)
    for point in grid:
        values = [[plain_value(run, point) for run in runs] for runs in tasks]
        if point <= shortest and not np.isnan(np.concatenate(values)).any():
            names = ["mean", "median", "iqm", "optimality_gap"]
            expected[point] = plain_aggregates(values)[names.index(statistic)]
    result = learning_curves(logged(a=tasks), "score", steps=grid, statistic=statistic, resamples=2)
    assert list(result) == ["policy", "step", "value", "low", "high"]
    assert dict(zip(result.step, result.value, strict=True)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("count", "steps", "expected"),
    [
        (101, None, range(101)),
        (1_002, None, [*range(0, 1_001, 6), 1_001]),
        (11, 4, [2.5, 5, 7.5, 10]),
        (11, [9, 3, 3], [3, 9]),
        (15, 7, range(2, 15, 2)),
    ],
)
def test_a_straight_line_keeps_its_values_on_any_grid(count, steps, expected):
    table = logged(a=[[[(step, step) for step in range(count)]] * 2])
    result = learning_curves(table, "score", steps=steps, resamples=2)
    assert result.step.tolist() == list(expected)
    assert result.value.tolist() == pytest.approx(list(expected), abs=0.5 if steps == 4 else 0)
    assert (result.step.dtype.kind == "i") == all(step % 1 == 0 for step in expected)


def test_the_grid_skips_steps_that_a_run_missed():
    whole = [(step, step**2) for step in range(8)]
    table = logged(a=[[whole, whole[1:3] + whole[4:]]], b=[[whole, whole[:-1]]])
    result = learning_curves(table, "score", resamples=2)
    assert result.step.tolist() == [1, 2, 4, 5, 6, 7, 0, 1, 2, 4, 5, 6]
    assert result.value.tolist() == (result.step**2).tolist()


def test_episodes_get_twenty_points_that_do_not_lag_and_no_notes():
    rng = np.random.default_rng(0)
    ends = rng.integers(1, 40, (2, 1, 2, 2_000)).cumsum(axis=-1)
    runs = [
        [
            [(step, step + seed) for step in [0, *own] if step < 35_000]
            for seed, own in enumerate(x[0])
        ]
        for x in ends
    ]
    table = logged(a=runs[:1], b=runs[1:])
    result = learning_curves(table, "score")
    assert result.groupby("policy").size().tolist() == [20, 20]
    assert result.step.max() == table.groupby(["policy", "seed"]).step.max().min()
    assert (result.value - result.step)[result.step < 34_000].abs().max() < 100
    assert notes_of(learning_curves, table, "score") == ""


def test_a_dead_run_ends_the_curve_unless_it_counts_as_failed():
    whole = [(step, 1 + step) for step in range(10)]
    table = logged(a=[[whole, whole, whole[:4]]], b=[[whole[5:], whole]])

    def curve(**options):
        result = learning_curves(table, "score", statistic="mean", **options)
        return result[result.policy == "a"].value.tolist()

    assert curve() == [1, 2, 3, 4]
    assert curve(failed="drop") == [*range(1, 11)]
    assert curve(failed=0) == pytest.approx([1, 2, 3, 4, *(np.arange(5, 11) * 2 / 3)])
    assert curve(failed="drop", at=5) == [*range(1, 7)]
    notes = notes_of(learning_curves, table, "score")
    assert "its shortest run: policy 'a', task '0', seed '2' ends at step 3." in notes
    assert "its latest run: policy 'b', task '0', seed '0' begins at step 5." in notes


def test_a_finished_rollout_holds_its_value():
    table = logged(a=[[[(1, 0.1), (2, 0.3)], [(1, 0.1), (2, 0.5), (3, 0.7), (4, 0.9)]]] * 2)
    table = table.rename(columns={"task": "scene", "seed": "rollout"})
    result = learning_curves(table, "score", statistic="mean")
    assert result.value.tolist() == pytest.approx([0.1, 0.4, 0.5, 0.6])


def test_a_value_that_is_not_finite_is_a_failure_here_too():
    table = logged(a=[[[(1, 2), (2, np.inf), (3, 4), (np.nan, np.nan)]]])
    with raises(ValueError, "1 failure.*`failed="):
        learning_curves(table, "score")
    assert learning_curves(table, "score", steps=3, failed="drop").value.tolist() == [2, 3, 4]
    assert learning_curves(table, "score", failed=0).value.tolist() == [2, 0, 4]


def test_tasks_without_a_common_step_go_by_task():
    table = logged(a=[[[(1, 0), (2, 1)]], [[(10, 0), (20, 1)]]])
    with raises(ValueError, "No point at which all runs have a value.*`by_task=True`"):
        learning_curves(table, "score")
