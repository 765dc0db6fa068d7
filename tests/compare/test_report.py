"""What a report says. `test_report_looks.py` has how it looks."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rri_metrics import __version__, compare
from rri_metrics.compare import write_report
from rri_metrics.compare._report.answer import answer
from rri_metrics.compare._show import figures
from rri_metrics.compare._study.study import resolve
from rri_metrics.compare._verdicts import standings
from tests.compare.pages import by_scene, captions, found, headings, method, notes, saved, training
from tests.support import raises

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FEW = {"resamples": 1_000}


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Without rendering the figures, which takes most of a report's time."""
    monkeypatch.setattr(figures, "_lay_out", lambda figure: None)
    monkeypatch.setattr(figures, "_saved", lambda figure, kind: b"")
    return lambda table, scores="score", **options: write_report(
        table, scores, tmp_path, **FEW | options
    )


def sentence(table, **options):
    (standing,) = standings(resolve(table, "score", options))
    return answer(standing)


# The gaps 1, 2, 3 have the interval 2 ± 4.303 / √3, and 11, 12, 13 have the same about 12.
@pytest.mark.parametrize(
    ("policies", "options", "expected"),
    [
        (
            {"a": [5, 7, 6], "b": [16, 19, 19], "c": [0, 2, 1]},
            {},
            "b is best, ahead of a by 12.0 (95% interval [9.5, 14.5]), on 3 scenes.",
        ),
        (
            {"a": [5, 7, 6], "b": [16, 19, 19], "c": [0, 2, 1]},
            {"lower_is_better": True, "reference": "c", "confidence": 0.9},
            "c aside, a is best, ahead of b by 12.0 (90% interval [10.3, 13.7]), on 3 scenes.",
        ),
        (
            {"a": [5, 7, 6], "b": [6, 9, 9]},
            {},
            "b cannot be told apart from a, on 3 scenes: it is ahead of a by 2.00 "
            "(95% interval [-0.48, 4.48]).",
        ),
        (
            {"a": [5, 7, 6], "b": [7, 10, 10], "c": [5, 8, 4]},
            {},
            "b cannot be told apart from a and c, on 3 scenes: it is ahead of a by 3.00 "
            "(95% interval [0.52, 5.48]), which may be chance among 3 pairs of policies.",
        ),
        (
            {"a": [5, 7], "b": [7, 5]},
            {},
            "a cannot be told apart from b, on 2 scenes: it has the same mean as b.",
        ),
        (
            {"a": [5], "b": [7]},
            {},
            "b cannot be told apart from a, on 1 scene: it is ahead of a by 2.00 (no interval).",
        ),
        (
            {"a": [11, 12, 13]},
            {},
            "a is the only policy with a result: its mean is 12.0 (95% interval [9.5, 14.5]), "
            "on 3 scenes.",
        ),
    ],
)
def test_the_sentence(policies, options, expected):
    assert sentence(by_scene(**policies), **options) == expected


def test_the_sentence_names_no_best_without_a_direction_or_a_common_scale(report):
    page = report(by_scene(a=[1, 2], b=[8, 9]).rename(columns={"score": "length"}), "length")
    assert found(page, '<div id="answer">.*?</div>') == [
        "length: no policy is named best on 2 scenes, since the name does not say which way is "
        "better."
    ]
    table = training(tasks="tuv")
    table["score"] *= table.task.map({"t": 100, "u": -1, "v": 0})
    assert sentence(table) == (
        "no policy is best overall, since the tasks have no common scale; with 3 runs on each of 3 "
        "tasks, b has the best mean on 2 tasks and a on 2 (equal means count for each), and the "
        "lead is clear for b on 1 task and a on 1."
    )


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.integers(2, 4), st.integers(2, 6), st.booleans(), st.booleans())
def test_the_sentence_agrees_with_the_marks(seed, policies, scenes, lower, paired):
    rng = np.random.default_rng(seed)
    scores = rng.normal(rng.normal(0, 3, (policies, 1)), 1, (policies, scenes))
    table = by_scene(**{f"P{index}": own for index, own in enumerate(scores)})
    options = {"lower_is_better": lower, "paired": paired}
    cells, said = compare.policy_table(table, "score", **options).frame, sentence(table, **options)
    assert said.startswith(cells.policy[cells.best].item())
    assert (" is best" in said) == (not cells.tied.any())
    close = said.partition("told apart from")[2].partition(":")[0]
    assert [name in close for name in cells.policy] == cells.tied.tolist()


def test_the_numbers_are_those_of_the_public_functions(report):
    table, options = training("abc")[:-1], {"last": 2, "confidence": 0.9}
    page = report(table, baseline="a", **options)
    assert headings(page) == [
        *("Policies", "Learning curves by task", "Learning curves", "Differences from a"),
        *("Aggregates", "Performance profile", "Probability of improvement", "Every run", "Method"),
    ]
    comparison = compare.compare_policies(table, "score", baseline="a", **options)
    resampled = table, "score"
    expected = {
        "policies": compare.policy_table(table, "score", **options).frame,
        "differences-score": comparison.differences,
        "curves-score": compare.learning_curves(*resampled, **FEW, **options),
        "task-curves-score": compare.learning_curves(*resampled, by_task=True, **FEW, **options),
        "aggregates-score": compare.aggregate_scores(*resampled, **FEW, **options),
        "profile-score": compare.performance_profile(*resampled, **FEW, **options),
        "improvement-score": compare.probability_of_improvement(
            *resampled, baseline="a", **FEW, **options
        ),
        "counts": pd.DataFrame([[2, 6, 24], [2, 6, 24], [2, 6, 23]]),
    }
    for name, frame in expected.items():
        numbers = saved(page, name).select_dtypes("number")
        np.testing.assert_allclose(numbers, frame.select_dtypes("number"))
    runs = saved(page, "runs-score")
    np.testing.assert_allclose(runs.score, compare.final_scores(table, "score", last=2).score)
    assert runs["last step"].tolist() == [4] * 17 + [3]
    assert runs["steps short"].tolist() == [0] * 17 + [1]
    assert "up to 1% past it" in method(page)
    assert "95%" not in found(page, "<body>.*")[0]
    assert captions(page)[0] == (
        "The IQM of score by step, with 90% band. Thin lines are single runs. The upright dotted "
        "line is where the table compares the policies."
    )


def test_nothing_is_pooled_without_a_common_scale(report):
    table = training(steps=[1]).eval("score = 100 * score")
    page = report(table, baseline="a")
    assert headings(page)[1:-2] == ["Differences from a", "Probability of improvement"]
    alone = compare.compare_policies(table.query("task == 'u'"), "score", baseline="a").differences
    assert saved(page, "differences-score").iloc[1].tolist() == pytest.approx(
        ["u", "b", *alone.iloc[0]]
    )


def test_without_a_baseline_the_best_meets_the_rest(report):
    table = by_scene(a=[300, 500, 700], b=[0, 10, 400]).rename(columns={"scene": "seed"})
    page = report(table.assign(task="t"), lower_is_better="score", bounds=(0, 1000))
    assert saved(page, "improvement-score").iloc[0].tolist()[:3] == ["b", "a", pytest.approx(8 / 9)]
    assert saved(page, "aggregates-score").statistic.unique().tolist() == ["mean", "median", "iqm"]


def test_every_scene_is_listed_with_the_losses_first(report):
    table = by_scene(a=[1, 5, 2, 9], lead=[4, 4, 6], c=[3, 7, 9], oracle=[0, 0, 0])
    page = report(table, lower_is_better=True, reference="oracle")
    scenes = saved(page, "scenes-score")
    assert list(scenes) == ["scene", "a", "c", "lead", "oracle", "lead_"]
    assert scenes.scene.tolist() == ["s1", "s0", "s2", "s3"]
    np.testing.assert_array_equal(scenes.lead_, [-1, 2, 4, np.nan])
    rows = found(page, "<details><summary>score in 4 scenes.*?<tbody>(.*?)</tbody>")
    assert rows == ["s1 5 7 4 0 -1 s0 1 3 4 0 2 s2 2 9 6 0 4 s3 9 n/a n/a n/a n/a"]


def test_without_a_common_scale_each_task_has_its_own_best(report):
    table = pd.concat(
        [
            by_scene(a=[9, 3], b=[2, 4]).assign(task="t"),
            by_scene(a=[1, 5], b=[6, 3]).assign(task="u"),
        ]
    )
    scenes = saved(report(table), "scenes-score")
    assert (scenes.task + scenes.scene).tolist() == ["us1", "ts1", "us0", "ts0"]
    assert scenes.lead.tolist() == [-2, -1, 5, 7]


def test_a_long_list_is_whole_in_its_file(report, monkeypatch):
    monkeypatch.setattr("rri_metrics.compare._report.listings._MOST_CELLS", 8)
    monkeypatch.setattr("rri_metrics.compare._report.page._MOST_EMBEDDED_BYTES", 300)
    page = report(by_scene(a=range(40), b=range(40, 0, -1)))
    (listing,) = found(page, '<article id="scenes-score".*?</article>')
    assert "the first 2 of 40 rows" in listing and "csv is in the report's folder" in listing
    assert len(saved(page, "scenes-score")) == 40


def test_each_note_stands_once_and_names_every_run(report):
    table = training(tasks="tuv", seeds=5).query("seed < 2 or step < 3").eval("other = 2 * score")
    page = report(table.eval("score = 2 * score"), ["score", "other"], failed="drop", notes="Torn.")
    ends = [
        f"policy '{policy}', task '{task}', seed '{seed}' ends at step 2"
        for policy in "ab"
        for task in "tuv"
        for seed in (2, 3, 4)
    ]
    assert notes(page) == [
        "Torn.",
        f"Left out 18 failures: {'; '.join(ends)}.",
        "No interval for a chance that is the same in every resample: 'b' against 'a'.",
    ]
    assert saved(page, "runs-score").score.isna().sum() == 18


def test_a_note_names_its_score_and_the_argument(report):
    table = by_scene(a=[1, 2], b=[8, 10]).eval("length = score")
    (note,) = notes(report(table, ["score", "length"]))
    assert note.startswith("In 'length': ") and note.endswith("or higher_is_better=.")


def test_single_runs_that_coincide_have_true_captions(report):
    page = report(training("abc", seeds=1).assign(score=500).drop(columns="seed"))
    assert captions(page) == [
        "The IQM of score by step. A curve that lies under another is drawn wider."
    ]
    (note,) = notes(page)
    assert note.startswith("No interval") and note.count(" on ") == 6
    assert not any(word in method(page) for word in ("resample", "Student", "Holm"))


def test_a_curve_without_a_point_says_why(report):
    page = report(training(tasks="t"), steps=[0])
    assert notes(page)[0].startswith("No curve") and "curves-score" not in page.read_text("utf-8")


@pytest.mark.parametrize(("by", "names"), [("kind", [""]), ("noise", ["-0", "-1"])])
def test_labels_are_pooled_only_if_they_sort_the_scenes(report, by, names):
    table = by_scene(a=[1, 2, 4, 3], b=[8, 10, 9, 5])
    if by == "kind":
        table["kind"] = table.scene < "s2"
    else:
        table = pd.concat([table.assign(noise=0), table.assign(noise=1, score=3 * table.score)])
    page = report(table, by=by, baseline="a")
    assert len(found(page, "<p><b>score on .*?</p>")) == 2
    gaps = [saved(page, f"differences-score{name}").difference[0] for name in names]
    assert gaps == [5.5, 16.5][: len(names)]


TERMS = "Student", "Johnson", "Wilson", "seed margin", "paired t", "Welch", "Bonett", "Agresti"
TERMS += "Holm", "sign test", "final score", "bootstrap", "normalised"


@pytest.mark.parametrize(
    ("table", "options", "used"),
    [
        (by_scene(a=[1, 2, 4], b=[3, 3, 9]), {}, ["Student", "Johnson", "paired t"]),
        (by_scene(a=[1, 0], b=[0, 0], c=[1, 1]), {}, ["Wilson", "Bonett", "Holm"]),
        (by_scene(a=[1, 0], b=[0, 0]), {"paired": False}, ["Wilson", "Agresti"]),
        (by_scene(a=[1, 2], b=[3, 4]), {"interval": "t"}, ["Student", "paired t", "sign test"]),
        (
            training().rename(columns={"task": "scene"}),
            {"normalize": "minmax"},
            [*TERMS[:2], "seed margin", "paired t", "final score", "bootstrap", "normalised"],
        ),
        (training(tasks="t").drop(columns="task"), {}, [*TERMS[:2], "Welch", *TERMS[10:12]]),
    ],
)
def test_the_method_names_what_was_used_and_nothing_else(report, table, options, used):
    text = method(report(table, **options))
    assert [term for term in TERMS if term in text] == used


def test_the_sources_are_named_and_the_files_names_are_safe(report):
    table = by_scene(a=[1, 2], b=[3, 5]).assign(**{"../Score": [3, 4, 5, 1]})
    files = [f"runs/<b>{index}.csv" for index in range(8)]
    page = report(table, ["score", "../Score"], files=files, command="report 'runs/*' > log")
    for text in *files, "report 'runs/*' > log", f"rri-metrics {__version__}":
        assert text in method(page)
    assert saved(page, "means-2_score")["mean"].tolist() == [3.5, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "game"}, "`task=` to name one of"),
        ({"baseline": "c"}, "`baseline=` to be one of"),
        ({"bootstrap": "bca"}, "`bootstrap=` to be one of"),
        ({"statistic": "mode"}, "`statistic=` to be one of"),
    ],
)
def test_bad_arguments_write_nothing(tmp_path, options, message):
    with raises(ValueError, message):
        write_report(by_scene(a=[1, 2], b=[3, 5]), "score", tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())
