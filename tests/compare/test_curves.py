import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rri_metrics import compare
from rri_metrics.compare import final_scores, learning_curves, normalize_scores
from tests.compare.test_aggregate import plain_aggregates, tidy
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


def plain_value(run, grid, index):
    if index < 0:
        return None
    own = [x for step, x in run if step <= grid[index] and (index == 0 or step > grid[index - 1])]
    return np.mean(own) if own else plain_value(run, grid, index - 1)


@given(SUITES, st.sampled_from(["mean", "median", "iqm", "optimality_gap"]))
def test_a_curve_agrees_with_a_plain_loop(tasks, statistic):
    grid, expected = [5, 10, 15, 20, 25], {}
    shortest = min(max(run)[0] for runs in tasks for run in runs)
    for index, step in enumerate(grid):
        values = [[plain_value(run, grid, index) for run in runs] for runs in tasks]
        if step - shortest <= 5 and not any(None in own for own in values):
            names = ["mean", "median", "iqm", "optimality_gap"]
            expected[step] = plain_aggregates(values)[names.index(statistic)]
    result = learning_curves(logged(a=tasks), "score", steps=grid, statistic=statistic, resamples=2)
    assert list(result) == ["policy", "step", "value", "low", "high"]
    assert dict(zip(result.step, result.value, strict=True)) == pytest.approx(expected)


@pytest.mark.parametrize("bootstrap", ["stratified", "rescaled", "shared"])
def test_each_point_is_what_aggregate_scores_gives(bootstrap):
    table = regular(np.random.default_rng(0).normal(size=(2, 3, 4, 3)))
    options = {"bootstrap": bootstrap, "resamples": 500, "seed": 3}
    curves = learning_curves(table.sample(frac=1, random_state=0), "score", **options)
    for step, rows in table.groupby("step"):
        expected = compare.aggregate_scores(rows, "score", **options).query("statistic == 'iqm'")
        columns = ["policy", "value", "low", "high"]
        np.testing.assert_allclose(curves[curves.step == step][columns], expected[columns])


@pytest.mark.parametrize(
    ("count", "steps", "expected"),
    [
        (100, None, range(100)),
        (101, None, range(5, 101, 5)),
        (11, 4, [2.5, 5, 7.5, 10]),
        (11, [9, 3, 3], [3, 9]),
        (59, 14, np.arange(1, 15) * 58 / 14),
    ],
)
def test_the_grid(count, steps, expected):
    table = logged(a=[[[(step, step) for step in range(count)]]])
    result = learning_curves(table, "score", steps=steps, task=None, run=None)
    assert result.step.tolist() == list(expected)
    assert (result.step.dtype.kind == "i") == all(step % 1 == 0 for step in expected)


def test_notes_name_the_runs_that_cost_points():
    whole = [(step, 1) for step in range(0, 100, 10)]
    table = logged(a=[[whole, whole[:4]]], b=[[whole[5:], whole]], c=[[whole[1:], whole[:-1]]])
    with pytest.warns(UserWarning) as caught:
        result = learning_curves(table, "score")
    assert result.groupby("policy").step.agg(["min", "max"]).to_numpy().tolist() == [
        [0, 40],
        [50, 90],
        [10, 90],
    ]
    assert [str(note.message) for note in caught if "curve" in str(note.message)] == [
        "The curve of 'a' is cut short: task '0', seed '1' ends at step 30.",
        "The curve of 'b' starts late: task '0', seed '0' begins at step 50.",
    ]


def test_scores_that_are_not_finite_are_left_out():
    table = logged(a=[[[(1, 2), (2, np.inf), (3, 4), (np.nan, np.nan)]]], b=[[[(1, np.nan)]]])
    with pytest.warns(UserWarning, match="'a': left out 2 of 4 rows"):
        result = learning_curves(table, "score", steps=3)
    assert result[["policy", "value"]].to_numpy().tolist() == [["a", 2], ["a", 2], ["a", 4]]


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
        ({"steps": 1_000_000}, "at most 10,000 points.*single step as a list"),
        ({"steps": [1, np.nan]}, "finite numbers"),
        ({"statistic": "max"}, "`statistic` to be one of 'mean'"),
        ({"step": "frame"}, "`step` to name one of"),
        ({"step": "gaps"}, "finite number in column 'gaps' for every score, got nan in row 1"),
        ({"by_task": True, "task": None}, "`task` to name a column"),
    ],
)
def test_bad_curves(options, message):
    with raises(ValueError, message):
        learning_curves(logged(a=[[[(0, 1), (1, 2)]]]).assign(gaps=[0, np.nan]), "score", **options)


@given(SUITES, st.integers(1, 3))
def test_final_scores_agree_with_a_plain_loop(tasks, last):
    expected = [
        np.mean([x for step, x in run if step in sorted({s for s, _ in run})[-last:]])
        for runs in tasks
        for run in runs
    ]
    result = final_scores(logged(a=tasks).sample(frac=1, random_state=0), "score", last=last)
    assert list(result) == ["policy", "task", "seed", "score"]
    assert result.score.tolist() == pytest.approx(expected)


def test_each_score_has_its_own_last_steps():
    table = logged(a=[[[(1, 5), (2, 6), (3, np.nan)], [(2, np.nan)]]]).assign(loss=[3, 2, 1, 7])
    table["policy"] = pd.Categorical(table.policy, ["b", "a"], ordered=True)
    result = final_scores(table, ["score", "loss"])
    np.testing.assert_array_equal(result[["score", "loss"]], [[6, 1], [np.nan, 7]])
    assert result.dtypes[:3].equals(table.dtypes[:3])
    assert final_scores(table, "loss", labels=[]).to_dict("list") == {"loss": [1]}
    assert final_scores(table, "loss", labels="seed").loss.tolist() == [1, 7]


def test_runs_that_end_early_are_named():
    table = logged(a=[[[(100, 0)], [(90, 0)], [(89, 0)]], [[(10, 0)], [(10, 0)]]])
    with pytest.warns(UserWarning, match="in 1 run.*task '0', seed '2' at step 89 of 100"):
        final_scores(table, "score")
    with pytest.warns(UserWarning, match="fewer than 2 steps in 5 runs"):
        final_scores(table, "score", last=2)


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
        ({0: (0, 1), 1: (2, 2)}, "`bounds` of '1' to be two different"),
        ((0, 1), "map each task"),
        (None, "those of '1' do not"),
    ],
)
def test_bad_bounds(bounds, message):
    with raises(ValueError, message):
        normalize_scores(tidy(a=[[0, 1], [500, 500]]), "score", bounds)


@pytest.mark.parametrize(
    ("function", "lacking", "advice"),
    [
        (compare.learning_curves, "task", "pass `task=None`"),
        (compare.learning_curves, "seed", "not in `labels`.*pass `run=None`"),
        (compare.final_scores, "step", "unless `step` names them"),
        (compare.policy_table, [], 'pass `unit="seed"`'),
    ],
)
def test_the_error_for_a_missing_default_column_says_what_to_pass(function, lacking, advice):
    with pytest.raises(ValueError, match=advice):
        function(regular(np.ones((1, 2, 2, 2))).drop(columns=lacking), "score")
