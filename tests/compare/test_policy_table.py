import html
import math
import re
from itertools import combinations

import markdown
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from rri_metrics.compare import compare_policies, policy_table
from tests.compare.test_aggregate import tidy
from tests.compare.test_comparison import one_per_scene
from tests.compare.test_output import ODD
from tests.support import raises

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ESTIMATE = ["mean", "low", "high"]


@pytest.fixture
def rows():
    table = one_per_scene(
        slow=[0.1, 0.22, 0.3, 0.41],
        near=[0.4, 0.3, 0.7, 0.5],
        fast=[0.3, 0.4, 0.62, 0.7],
        oracle=[0.9, 0.8, 0.9, 1.0],
    )
    return table.assign(error=10 - 10 * table.rri, room=["in", "out"] * 8)


def marks(result):
    frame = result.frame
    return "".join(np.select([frame.best, frame.tied], ["*", "~"], "."))


def test_cells_are_those_of_compare_policies(rows):
    result = policy_table(
        rows, ["rri", "error"], by="room", scale={"rri": 100}, titles={"rri": "RRI"}, confidence=0.8
    )
    assert list(result.frame) == ["policy", "score", "room", *ESTIMATE, "best", "tied"]
    assert len(result.frame) == 16
    for (score, room), cells in result.frame.groupby(["score", "room"]):
        expected = compare_policies(rows[rows.room == room], score, confidence=0.8).summary
        assert cells.policy.tolist() == list(expected.index)
        factor = 100 if score == "rri" else 1
        np.testing.assert_allclose(cells[ESTIMATE], factor * expected[ESTIMATE])


def test_text(rows):
    options = {"lower_is_better": "error", "scale": {"rri": 100}, "reference": "oracle"}
    result = policy_table(rows, ["rri", "error"], interval="t", **options)
    assert str(result).splitlines()[:7] == [
        "Mean and 95% interval, one unit per scene: 4 scenes, 1 row each",
        "policy  rri ↑          error ↓",
        "fast    50* [21, 80]   4.95* [1.98, 7.92]",
        "near    48~ [20, 75]   5.25~ [2.53, 7.97]",
        "slow    26  [5, 47]    7.43  [5.34, 9.51]",
        "------------------------------------------",
        "oracle  90  [77, 103]  1.00  [-0.30, 2.30]",
    ]
    assert marks(result) == "**~~...."
    assert "multiplied by 100" in str(result) and result.notes == ()


def test_latex(rows):
    options = {"by": "room", "titles": {"rri": "RRI (%)"}, "reference": ["slow", "oracle"]}
    lines = [
        " ".join(x.split()) for x in policy_table(rows, "rri", **options).to_latex().split("\n")
    ]
    assert lines[1:6] == [
        r"\begin{tabular}{lr@{\ }lr@{\ }l}",
        r"\toprule",
        r"\multicolumn{1}{c}{} & \multicolumn{2}{c}{in} & \multicolumn{2}{c}{out} \\",
        r"\cmidrule(lr){2-3}\cmidrule(lr){4-5}",
        "policy" + r" & \multicolumn{2}{c}{RRI (\%) $\uparrow$}" * 2 + r" \\",
    ]
    assert lines[7].startswith(
        r"fast & \underline{$0.46$} & {\scriptsize $[-1.57, 2.49]$} & {\bold"
    )
    assert lines[9] == r"\midrule" and lines[10].startswith("oracle & $0.90$")
    assert lines[13].startswith(r"\multicolumn{5}{l}{\scriptsize Bold: the best mean.")


def test_labels_stay_text_in_markdown_and_a_notebook():
    table = one_per_scene(**{name: [i, i + 2] for i, name in enumerate(ODD)}).assign(g="<i>|")
    result = policy_table(table, "rri", by="g", titles={"rri": "<s>*"})
    for page in (
        markdown.markdown(result.to_markdown(), extensions=["tables"]),
        result._repr_html_(),
    ):
        cells = [html.unescape(x) for x in re.findall(r"<tr>\n<t[dh][^>]*>(.*)</t", page)]
        assert cells[-len(ODD) :] == sorted(ODD)
        assert "<i>" not in page and "<s>" not in page
        assert len(re.findall("<(b|strong)>8.0", page)) == 1


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.booleans(), st.booleans())
def test_ties_agree_with_scipy_and_holm(seed, paired, lower):
    scores = np.random.default_rng(seed).normal(np.arange(5)[:, None] / 2, 1, (5, 8))
    table = one_per_scene(**dict(zip("abcde", scores, strict=True)))
    result = policy_table(table, "rri", paired=paired, lower_is_better=["rri"] * lower)
    best = (-scores if lower else scores).mean(axis=1).argmax()
    test = stats.ttest_rel if paired else lambda a, b: stats.ttest_ind(a, b, equal_var=False)
    p_values = sorted((test(*scores[[i, j]]).pvalue, {i, j}) for i, j in combinations(range(5), 2))
    expected = ["*" if i == best else "~" for i in range(5)]
    for rank, (p, pair) in enumerate(p_values):
        if p >= 0.05 / (10 - rank):
            break
        if best in pair:
            expected[sum(pair) - best] = "."
    assert marks(result) == "".join(expected)


@pytest.mark.parametrize(
    ("units", "paired", "expected"),
    [(3, True, "*~"), (4, True, "*."), (2, False, "*~"), (3, False, "*.")],
)
def test_successes_get_adjusted_tests_and_bounded_intervals(units, paired, expected):
    result = policy_table(one_per_scene(a=[True] * units, b=[False] * units), "rri", paired=paired)
    assert marks(result) == expected
    wilson = stats.binomtest(units, units).proportion_ci(method="wilson")
    assert result.frame.loc[0, ["low", "high"]].tolist() == pytest.approx(list(wilson))


def test_bounds_by_score(rows):
    frame = policy_table(rows, ["rri", "error"], bounds={"rri": (0, 1)}).frame
    assert frame.high[frame.score == "rri"].max() < 1 and frame.high.max() > 1


@pytest.mark.parametrize(
    ("policies", "expected"),
    [
        ({"a": [0.1, 0.2, 3], "b": [3, 0.2, 0.1], "c": [0, 0.1, 0.2]}, "**~"),
        ({"a": [5, 6, 7], "b": [2], "c": [math.nan]}, "*~."),
        # a would be best only for an easy scene that b lacks.
        ({"a": [1, 2, 3, 90], "b": [2, 3.01, 4]}, ".*"),
    ],
)
def test_equal_and_untestable_policies(policies, expected):
    assert marks(policy_table(one_per_scene(**policies), "rri", failed="drop")) == expected


def test_notes_name_their_columns(rows):
    rows = rows[(rows.policy != "slow") | (rows.room == "in")]
    with pytest.warns(UserWarning, match="In 'rri on out': No result .* 'slow'"):
        result = policy_table(rows, "rri", by="room")
    assert result.frame["mean"].isna().tolist() == [False] * 7 + [True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scores": []}, "one or more columns"),
        ({"scores": ["rri", "psnr"]}, "got 'psnr'"),
        ({"lower_is_better": "eror"}, "`lower_is_better=` to be one of 'rri', got 'eror'"),
        ({"scale": {"psnr": 2}}, "`scale=` to be one of 'rri'"),
        ({"scale": {"rri": -1}}, "positive finite"),
        ({"titles": ["RRI"]}, "a dict by score"),
        ({"reference": "Oracle"}, "`reference=` to be one of 'fast'"),
        ({"by": "scene", "unit": "scene"}, "another column"),
        ({"by": "best"}, "unlike the columns of the result"),
        ({"lower_is_better": True, "higher_is_better": "rri"}, "disagree about 'rri'"),
        ({"bounds": (0, 0.5)}, "within `bounds=`"),
    ],
)
def test_bad_arguments(rows, options, message):
    with raises(ValueError, message):
        policy_table(rows.assign(best=1), **{"scores": "rri", **options})


def test_tasks_get_a_row_each_and_an_overall_one_on_a_common_scale():
    table = tidy(a=[[900, 910, 920], [1, 2, 3]], b=[[800, 810, 820], [11, 12, 13]])
    raw = policy_table(table, "score")
    assert list(raw.frame) == ["policy", "score", "task", *ESTIMATE, "best", "tied"]
    assert raw.frame.task.tolist() == [0, 1, 0, 1] and marks(raw) == "*..*"
    assert str(raw).splitlines()[:4] == [
        "score ↑: mean and 95% interval, one unit per seed: 3 runs on each of 2 tasks, 1 row each",
        "task  a                 b",
        "0     910* [885, 935]    810  [785, 835]",
        "1     2.0  [-0.5, 4.5]  12.0* [9.5, 14.5]",
    ]
    for options, means in [
        ({"same_scale": True}, [456, 411]),
        ({"unit": "task"}, [456, 411]),
        ({"normalize": "minmax"}, [0.5, 0.5]),
        ({"normalize": {0: (0, 1000), 1: (0, 20)}}, [0.505, 0.705]),
    ]:
        result = policy_table(table, "score", **options)
        overall = result.frame[result.frame.task.isna()]
        assert overall["mean"].tolist() == pytest.approx(means)
        expected = compare_policies(table, "score", **options).summary
        np.testing.assert_array_equal(overall[ESTIMATE], expected[ESTIMATE])
        assert "overall" in result.to_latex() and "overall" in result.to_markdown()


def test_by_task_puts_the_tasks_side_by_side():
    table = tidy(a=[[900, 910, 920], [1, 2, 3]], b=[[800, 810, 820], [11, 12, 13]])
    result = policy_table(table, "score", by="task", unit="seed", paired=False)
    assert result.frame.equals(policy_table(table, "score").frame.infer_objects())
    assert str(result).splitlines()[1].split() == ["0", "1"]


def test_a_reference_sets_no_scenes_and_has_no_result_without_all():
    table = one_per_scene(a=[1, 2, 3], b=[2, 3, 5], oracle=[9, 9])
    result = policy_table(table, "rri", reference="oracle")
    np.testing.assert_allclose(result.frame["mean"], [2, 10 / 3, np.nan])
    assert result.notes == ("No result for lack of scores on some or every scene: 'oracle'.",)


def test_many_policies_are_not_tested_pair_by_pair(monkeypatch):
    from rri_metrics.compare._stats import ranking

    calls, contrast = [], ranking.contrast
    monkeypatch.setattr(ranking, "contrast", lambda *x, **y: calls.append(1) or contrast(*x, **y))
    scores = np.random.default_rng(0).normal(size=(60, 9)) + np.r_[30, 30, np.zeros(58)][:, None]
    result = policy_table(one_per_scene(**{f"p{i}": own for i, own in enumerate(scores)}), "rri")
    assert sorted(marks(result)[:2]) == ["*", "~"] and set(marks(result)[2:]) == {"."}
    assert len(calls) == 59


def test_a_table_without_intervals_claims_none_and_no_test():
    for table in tidy(a=[[1]], b=[[2]]), tidy(a=[[1], [5]], b=[[2], [3]]):
        shown = policy_table(table, "score").to_markdown()
        assert "interval" not in shown and "Holm" not in shown and "too little to test" in shown
