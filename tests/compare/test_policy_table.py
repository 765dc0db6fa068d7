import html
import math
import re

import markdown
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from rri_metrics.compare import aggregate_scores, compare_policies, policy_table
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
    result = policy_table(rows, ["rri", "error"], **options)
    assert str(result).splitlines()[:7] == [
        "Mean and 95% interval, one unit per scene",
        "policy  rri ↑          error ↓",
        "fast    50* [21, 80]   4.95* [1.98, 7.92]",
        "near    48~ [20, 75]   5.25~ [2.53, 7.97]",
        "slow    26  [5, 47]    7.43  [5.34, 9.51]",
        "------------------------------------------",
        "oracle  90  [77, 103]  1.00  [-0.30, 2.30]",
    ]
    assert marks(result) == "**~~...."
    assert "'rri' is multiplied by 100" in str(result) and "as few as 4 units" in str(result)
    assert len(result.notes) == 1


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
    p_values = sorted((test(scores[i], scores[best]).pvalue, i) for i in range(5) if i != best)
    expected = ["*" if i == best else "~" for i in range(5)]
    for rank, (p, i) in enumerate(p_values):
        if p >= 0.05 / (4 - rank):
            break
        expected[i] = "."
    assert marks(result) == "".join(expected)


@pytest.mark.parametrize(
    ("units", "paired", "expected"),
    [(3, True, "*~"), (5, True, "*~"), (6, True, "*."), (3, False, "*~"), (4, False, "*.")],
)
def test_successes_get_exact_tests_and_bounded_intervals(units, paired, expected):
    result = policy_table(one_per_scene(a=[True] * units, b=[False] * units), "rri", paired=paired)
    assert marks(result) == expected
    wilson = stats.binomtest(units, units).proportion_ci(method="wilson")
    assert result.frame.loc[0, ["low", "high"]].tolist() == pytest.approx(list(wilson))


def test_bounds_by_score(rows):
    frame = policy_table(rows, ["rri", "error"], bounds={"rri": (0, 1)}).frame
    assert frame.high[frame.score == "rri"].max() < 1 and frame.low.min() < 0


@pytest.mark.parametrize(
    ("policies", "expected"),
    [
        ({"a": [0.1, 0.2, 3], "b": [3, 0.2, 0.1], "c": [0, 0.1, 0.2]}, "**~"),
        ({"a": [5, 6, 7], "b": [2], "c": [math.nan]}, "*~."),
        # Where both ran, b is ahead: a is best only for an easy scene that b lacks.
        ({"a": [1, 2, 3, 90], "b": [2, 3.01, 4]}, "*~"),
    ],
)
def test_equal_and_untestable_policies(policies, expected):
    assert marks(policy_table(one_per_scene(**policies), "rri")) == expected


def test_notes_name_their_columns(rows):
    rows = rows[(rows.policy != "slow") | (rows.room == "in")]
    with pytest.warns(UserWarning, match="In 'rri on out': 'slow' has 0 units"):
        result = policy_table(rows, "rri", by="room")
    assert result.frame["mean"].isna().tolist() == [False] * 7 + [True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scores": []}, "one or more columns"),
        ({"scores": ["rri", "psnr"]}, "got 'psnr'"),
        ({"lower_is_better": "eror"}, "`lower_is_better` to be one of 'rri', got 'eror'"),
        ({"scale": {"psnr": 2}}, "`scale` to be one of 'rri'"),
        ({"scale": {"rri": -1}}, "positive finite"),
        ({"titles": ["RRI"]}, "a dict by score"),
        ({"reference": "Oracle"}, "`reference` to be one of 'fast'"),
        ({"by": "scene"}, "another column"),
        ({"by": "mean"}, "named like a column of the result"),
        ({"bounds": (0, 0.5)}, "within `bounds`"),
    ],
)
def test_bad_arguments(rows, options, message):
    with raises(ValueError, message):
        policy_table(rows, **{"scores": "rri", **options})


def test_averaging_over_training_steps_is_noted(rows):
    def noted(table):
        score = rows.columns[2]
        with pytest.warns(UserWarning) as caught:
            aggregate_scores(table, score, task="scene", run=None, resamples=9)
        each = [str(warning.message) for warning in caught], policy_table(table, score).notes
        each += (compare_policies(table, score).notes,)
        (found,) = {any("final_scores" in note for note in notes) for notes in each}
        return found

    assert noted(pd.concat([rows.assign(step=1), rows.assign(step=2)]))
    assert not noted(pd.concat([rows.assign(step=1, seed=0), rows.assign(step=2, seed=1)]))
    assert noted(
        pd.concat([rows.assign(step=1), rows.assign(step=2)]).set_index("scene", drop=False)
    )
    assert not noted(rows.assign(step=[[1, 2]] * len(rows)))
    steps_to_goal = pd.concat([rows.assign(step=1), rows.assign(step=2)])
    assert "final_scores" not in str(policy_table(steps_to_goal, "step"))


def test_few_units_are_noted_once(rows):
    rows = rows.assign(success=rows.rri > 0.5, error=rows.error.where(rows.index > 0))
    notes = policy_table(rows, ["success", "rri", "error"]).notes
    (note,) = (note for note in notes if "as few as" in note)
    assert "as few as 3 units" in note and "give `bounds`" in note
