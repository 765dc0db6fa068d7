import csv
import html
import io
import re

import markdown
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from rri_metrics import compare
from rri_metrics.compare._show import tables
from tests.compare.test_aggregate import tidy
from tests.compare.test_comparison import one_per_scene
from tests.support import raises

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ODD = ["a|b", "*x* _y_ a_b", "$\\bad{$", "<b>&amp;", "[a](b)", "`c` ~~d~~", "_first", "50% #1^"]


def comparison(*names, **options):
    table = one_per_scene(**{name: [i, 2 * i + 1, 3 * i + 3] for i, name in enumerate(names)})
    return compare.compare_policies(table, "rri", **options)


def test_print():
    assert str(comparison("a", "b", baseline="a", interval="t")).splitlines()[:8] == [
        "rri by policy (higher is better), one unit per scene: 3 scenes, 1 row each",
        "policy  mean   95% interval  units  rows",
        "a       1.33  [-2.46, 5.13]      3     3",
        "b       3.33  [-2.92, 9.58]      3     3",
        "",
        "Difference from a, paired by scene",
        "policy  difference   95% interval  p_value  p_adjusted  wins  ties  losses  units",
        "b             2.00  [-0.48, 4.48]   0.0742      0.0742     3     0       0      3",
    ]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([1000.01, 1000.02, 1000.03], "$1000.020$ & $[999.995, 1000.045]$"),
        ([12_000, 13_000, 14_000], "$13000$ & $[10516, 15484]$"),
        ([1e-7, 2e-7, 3e-7], r"$2.00\cdot 10^{-7}$ & $[-4.84\cdot 10^{-8}, 4.48\cdot 10^{-7}]$"),
    ],
)
def test_digits_follow_the_interval(scores, expected):
    assert expected in compare.compare_policies(one_per_scene(a=scores), "rri").to_latex()


def test_markdown_renders_labels_as_they_are():
    text = comparison(*ODD, "esc\x1bape", baseline="a|b").to_markdown()
    page = markdown.markdown(text, extensions=["tables"])
    cells = [html.unescape(cell) for cell in re.findall(r"<tr>\n<td>(.*)</td>", page)]
    assert page.count("<table>") == 2
    assert cells[:9] == sorted([*ODD, r"esc\x1bape"])
    tags = {"p", "strong", "table", "thead", "tbody", "tr", "th", "td"}
    assert set(re.findall(r"<(\w+)", page)) == tags


def test_latex_escapes_labels():
    lines = comparison("[a]_1 & 5% #$", r"\input{x}~^", "*a--<b").to_latex().splitlines()
    assert [line.split(" & ")[0].strip() for line in lines[5:8]] == [
        r"{*}a-{}-\textless{}b",
        r"{[}a]\_1 \& 5\% \#\$",
        r"\textbackslash{}input\{x\}\textasciitilde{}\textasciicircum{}",
    ]


def test_csv_labels_are_no_formulas():
    labels = ["=1+1", "+1", "-a", "@b", " =c", "d;=e", "f\r=g", 'h,"i"', "j-k"]
    text = tables.csv(pd.DataFrame({"policy": labels, "mean": -0.1}))
    expected = ["'=1+1", "'+1", "'-a", "'@b", "' =c", "d;'=e", r"f\r=g", 'h,"i"', "j-k"]
    assert list(csv.reader(io.StringIO(text)))[1:] == [[label, "-0.1"] for label in expected]


@pytest.mark.parametrize("baseline", [None, "a"])
def test_the_plot_shows_the_table(baseline):
    result = comparison("a", "b", "c", baseline=baseline)
    frame = result.differences if baseline else result.summary
    _, given = plt.subplots()
    figure, ax = result.plot(given)
    assert ax is given and figure is given.figure
    assert [label.get_text() for label in ax.get_yticklabels()] == list(frame.index)
    assert ax.lines[-1].get_xdata().tolist() == frame.iloc[:, 0].tolist()
    ends = np.array(ax.collections[-1].get_segments())[..., 0]
    np.testing.assert_array_equal(ends, frame[["low", "high"]])


def test_every_plot_draws_odd_labels():
    table = tidy(**{name: [[i, i + 1], [0, 2]] for i, name in enumerate(ODD)})
    table = table.rename(columns={"score": "$\\x$"})
    options = {"score": "$\\x$", "resamples": 20}
    chances = compare.probability_of_improvement(table, baseline=ODD[2], **options)
    plots = [
        compare.plot_aggregate_scores(compare.aggregate_scores(table, **options)),
        compare.plot_performance_profile(compare.performance_profile(table, **options)),
        compare.plot_probability_of_improvement(chances),
        comparison(*ODD, baseline=ODD[2]).plot(),
    ]
    for figure, ax in plots:
        figure.canvas.draw()
        assert ax.get_xlabel() and ax.get_ylabel()
    for _, ax in plots[:2]:
        assert len(ax.get_legend().get_texts()) == len(ODD)
    with raises(ValueError, "rows from `aggregate_scores`"):
        compare.plot_aggregate_scores(chances)
