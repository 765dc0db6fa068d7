"""Final scores and failures."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rri_metrics.compare import compare_policies, final_scores, policy_table
from tests.compare.test_curves import logged
from tests.compare.test_intervals import notes_of
from tests.support import raises

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NAN, INF = np.nan, np.inf
SCORE = st.integers(-8, 8)
# Each run begins at step 0 and ends between 80 and 100.
RUN = st.tuples(
    st.tuples(st.just(0), SCORE),
    st.tuples(st.integers(80, 100), SCORE),
    st.lists(st.tuples(st.integers(60, 90), SCORE), max_size=8),
).map(lambda parts: [*parts[:2], *parts[2]])
SUITES = st.lists(st.lists(RUN, min_size=1, max_size=3), min_size=1, max_size=2)


def line(end, start=1):
    return [(step, step) for step in range(start, end + 1)]


def finals(table, **options):
    return final_scores(table, "score", **options).score.tolist()


def in_scenes(table):
    return table.rename(columns={"task": "scene", "seed": "rollout"})


@given(SUITES, st.sampled_from([None, 75, 90, "own"]), st.sampled_from([None, "5%", 1, 3]))
def test_final_scores_agree_with_a_plain_loop(tasks, at, last):
    expected = []
    for runs in tasks:
        for run in runs:
            budget = {None: min(max(other)[0] for other in runs), "own": max(run)[0]}.get(at, at)
            steps = sorted({step for step, _ in run if step <= budget})
            if last in (1, 3):
                chosen = steps[-last:]
            else:
                chosen = [x for x in steps if 100 * x > (95 if last else 90) * budget] or steps[-1:]
            expected.append(np.mean([score for step, score in run if step in chosen]))
    table = logged(a=tasks).sample(frac=1, random_state=0)
    assert finals(table, at=at, last=last) == pytest.approx(expected)


def test_rounding_lets_no_step_into_the_window():
    assert finals(logged(a=[[[(step / 10, step) for step in range(11)]]])) == [10]


def test_the_shortest_policy_sets_the_budget_but_a_reference_does_not():
    table = logged(fast=[[line(5)] * 2], slow=[[line(20)] * 2])
    assert finals(table) == [5] * 4
    assert "policy 'fast', task '0' ends at step 5 of 20" in notes_of(finals, table)
    assert finals(table, reference="fast") == finals(table, at="own") == [5, 5, 19.5, 19.5]
    assert finals(table, reference="fast", at=10) == [5, 5, 10, 10]
    assert notes_of(finals, logged(a=[[line(80)]], b=[[line(100), line(76)]])) == ""


def test_a_run_that_begins_after_the_budget_is_refused():
    with raises(ValueError, "got none for policy 'b', task '0', seed '0' by step 5.*`at=\"own\"`"):
        finals(logged(a=[[line(5)]], b=[[line(20, start=10)]]))


def test_within_scenes_the_least_of_the_longest_rollouts_is_the_budget():
    table = in_scenes(logged(a=[[line(20), line(4)], [line(2)]], b=[[line(30)], [line(25)]]))
    assert finals(table) == [12, 2, 20, 20]
    assert finals(table, at=3) == [3, 2, 3, 3]
    assert finals(table, last=2) == [11.5, 1.5, 19.5, 19.5]
    assert "at step 20" in str(compare_policies(table, "score"))


def test_rollouts_that_nothing_tells_apart_are_refused_if_some_end_early():
    table = in_scenes(logged(a=[[line(5), line(2)]]))
    with raises(ValueError, "rollouts of different lengths.*`repeats=`"):
        finals(table.drop(columns="rollout"))
    assert finals(table.rename(columns={"rollout": "start"}), repeats="start") == [3.5]


def test_rollouts_with_one_step_each_are_in_doubt():
    table = in_scenes(logged(a=[[[(10, 1)], [(20, 3)]]]))
    with raises(ValueError, "Each rollout has one step.*`step=None`.*`at=`"):
        compare_policies(table, "score")
    assert compare_policies(table, "score", step=None).summary["mean"].item() == 2
    assert compare_policies(table, "score", at=20).summary["mean"].item() == 3


@pytest.mark.parametrize(
    ("run", "why"),
    [
        (line(7), "ends at step 7"),
        ([*line(9), (10, NAN)], "has no finite value after step 9"),
        ([(1, NAN), *line(9, start=2), (10, -INF)], "has no finite value after step 9"),
        ([(10, NAN)], "has no finite value"),
    ],
)
def test_a_failed_run_is_an_error_until_the_user_decides(run, why):
    table = logged(a=[[line(10), run]])
    with raises(
        ValueError, f"1 failure: policy 'a', task '0', seed '1' {why}. .*`failed=\"drop\"`"
    ):
        finals(table)
    assert finals(table, failed="drop") == [10]
    assert finals(table, failed=-1) == [10, -1]
    assert finals(table, failed=-1, scale={"score": 2}, normalize={0: (0, 10)}) == [2, -0.2]
    assert "Counted 1 failure as -1" in notes_of(finals, table, failed=-1)


def test_what_happens_after_the_chosen_step_is_no_failure():
    table = logged(a=[[line(20), line(7), [*line(9), (10, NAN)], [*line(9), (10, INF)]]])
    assert finals(table, at=7) == [7] * 4
    with raises(ValueError, "seed '0' ends at step 20"):
        finals(table[table.seed == 0], at=30)
    assert finals(table[table.seed < 2], at="own", last=1) == [20, 7]


def test_an_empty_cell_among_steps_means_not_logged():
    sparse = [(step, step if step % 4 == 0 else NAN) for step in range(1, 11)]
    table = logged(a=[[sparse]]).assign(loss=np.arange(10.0))
    result = final_scores(table, ["score", "loss"])
    assert result[["score", "loss"]].to_numpy().tolist() == [[8, 9]]


def test_each_score_may_have_its_own_failure_value():
    table = pd.DataFrame({"scene": [0, 1] * 2, "policy": list("aabb"), "gain": [1, NAN, 1, 1]})
    table["error"] = [2, INF, 2, 2]
    result = policy_table(table, ["gain", "error"], failed={"gain": 0, "error": 10})
    assert result.frame["mean"].tolist() == [0.5, 6, 1, 2]
    assert result.notes[0].startswith("In 'gain': Counted 1 failure as 0")
    with raises(ValueError, "'error' has 1 failure"):
        policy_table(table, ["gain", "error"], failed={"gain": 0})


@pytest.mark.parametrize(
    "options",
    [{"last": 0}, {"last": 0.1}, {"last": "0%"}, {"at": "end"}, {"at": NAN}, {"failed": "skip"}],
)
def test_bad_options(options):
    with raises(ValueError, f"Expected `{min(options)}=` to be"):
        finals(logged(a=[[line(3)]]), **options)


def test_a_row_just_past_the_budget_beats_a_stale_one():
    table = logged(a=[[[(0, 0), (501_760, 50), (1_003_520, 100)]]], b=[[[(0, 0), (10**6, 80)]]])
    assert finals(table) == finals(table, at=10**6, last=1) == [100, 80]
    assert finals(table, at=990_000) == [50, 0]
    assert "seed '0' at step 501,760 of 990,000" in notes_of(finals, table, at=990_000)


def test_a_run_that_begins_with_empty_rows_can_still_diverge():
    with raises(ValueError, "no finite value after step 9"):
        finals(logged(a=[[[(0, NAN), *line(9), (10, NAN)]]]))
    assert finals(logged(a=[[[(0, NAN), (9, 9), (10, NAN)]]])) == [9]


def test_a_model_that_ends_early_in_every_scene_is_named():
    table = logged(a=[[line(10), line(2)]] * 3).rename(columns={"task": "scene"})
    assert "every scene, and count with their last values: policy 'a', seed '1' at step 2" in (
        notes_of(finals, table)
    )
