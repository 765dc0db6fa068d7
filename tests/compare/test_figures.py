"""Every label is whole and stands clear of the others, and every curve can be seen."""

import itertools

import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg, RendererAgg
from matplotlib.colors import to_rgb
from matplotlib.text import Text

from rri_metrics import compare
from rri_metrics.compare._show import figures
from rri_metrics.compare._show.labels import as_label, ems
from tests.compare.pages import LONG, LONG_POLICIES, LONG_TASKS, training

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def wide_ticks():
    table = training(steps=(1_000_001, 1_000_002))
    return table.assign(score=np.where(table.task == "t", -2e5 + table.score, 1e-6 * table.score))


def long_labels():
    return training(LONG_POLICIES, LONG_TASKS, steps=(1, 2)).rename(columns={"score": f"{LONG}9"})


@pytest.fixture
def faults(monkeypatch):
    """A function that draws a figure, and lists its texts that are cut or run into another."""
    drawn, draw = {}, Text.draw

    def record(text, renderer):
        if text.get_visible() and text.get_text() and isinstance(renderer, RendererAgg):
            drawn[text] = text.get_window_extent(renderer)
        draw(text, renderer)

    def faults(figure):
        drawn.clear()
        with monkeypatch.context() as patch:
            patch.setattr(Text, "draw", record)
            FigureCanvasAgg(figure).draw()
        assert len(drawn) > 2
        page = figure.bbox.padded(0.5)
        cut = [x for x, box in drawn.items() if page.count_contains(box.corners()) < 4]
        pairs = itertools.combinations(drawn, 2)
        return cut + [(a, b) for a, b in pairs if drawn[a].overlaps(drawn[b])]

    return faults


@pytest.mark.parametrize("table", [wide_ticks(), long_labels()], ids=["ticks", "labels"])
def test_no_text_in_a_report_is_cut_or_overlaps(table, faults, monkeypatch, tmp_path):
    seen = []
    monkeypatch.setattr(figures, "_saved", lambda figure, kind: seen.append(faults(figure)) or b"")
    options = {"baseline": table.policy[0], "same_scale": True, "resamples": 20}
    compare.write_report(table, table.columns[-1], tmp_path, **options)
    assert len(seen) >= 15 and not any(seen)


def test_no_text_in_a_plot_is_cut_or_overlaps(faults):
    table = long_labels()
    given, against = (table, table.columns[-1]), {"baseline": LONG_POLICIES[0]}
    many = training([f"{LONG}{n}" for n in range(14)], "t", seeds=2, steps=(1, 2))
    plots = [
        compare.compare_policies(*given, **against).plot(),
        compare.plot_aggregate_scores(compare.aggregate_scores(*given, resamples=5)),
        compare.plot_performance_profile(compare.performance_profile(*given, resamples=5)),
        compare.plot_learning_curves(compare.learning_curves(*given, by_task=True, resamples=5)),
        compare.plot_learning_curves(compare.learning_curves(many, "score", resamples=5)),
        compare.plot_probability_of_improvement(
            compare.probability_of_improvement(*given, resamples=5, **against)
        ),
    ]
    assert [faults(figure) for figure, _ in plots] == [[]] * len(plots)


def test_a_tick_reads_as_its_whole_value():
    result = compare.learning_curves(wide_ticks(), "score", by_task=True, resamples=5)
    figure, axes = compare.plot_learning_curves(result)
    figure.draw_without_rendering()
    for axis in axes[0].xaxis, axes[0].yaxis, axes[1].yaxis:
        texts = [label.get_text().replace("\N{MINUS SIGN}", "-") for label in axis.get_ticklabels()]
        values = [float(text.replace(",", "")) for text in texts]
        assert len(values) > 1 and values == pytest.approx(axis.get_ticklocs(), rel=1e-12)


@given(st.text("aW_ -é点", min_size=1), st.integers(2, 20))
def test_a_wrapped_label_fits_and_loses_no_letter(name, room):
    label = as_label(name, room)
    assert "".join(label.split()) == "".join(name.split())
    assert ems(label.strip()) <= room


@pytest.mark.parametrize("steps", [(1, 2, 3), (1,)])
def test_curves_that_coincide_can_all_be_seen(steps):
    table = training("abc", "t", seeds=1, steps=steps).assign(score=500)
    figure, ax = compare.plot_learning_curves(compare.learning_curves(table, "score"))
    assert "band" not in ax.get_ylabel()
    ax.get_legend().remove()
    figure.set_dpi(200)
    figure.canvas.draw()
    pixels = np.asarray(figure.canvas.buffer_rgba())[..., :3]
    for colour in "C0", "C1", "C2":
        assert (pixels == np.round(255 * np.array(to_rgb(colour)))).all(axis=-1).sum() > 20


def test_plots_name_the_level_and_leave_separate_curves_alone():
    options = {"confidence": 0.8, "resamples": 5}
    _, ax = compare.plot_learning_curves(compare.learning_curves(training(), "score", **options))
    assert ax.get_ylabel() == "IQM of score, with 80% band"
    assert {line.get_linewidth() for line in ax.lines} == {plt.rcParams["lines.linewidth"]}
    _, ax = compare.plot_aggregate_scores(compare.aggregate_scores(training(), "score", **options))
    assert ax.get_xlabel() == "score, with 80% interval"


def test_each_run_is_a_thin_line(monkeypatch, tmp_path):
    drawn, table = [], training(tasks="t").drop(columns="task")
    monkeypatch.setattr(figures, "_saved", lambda figure, kind: drawn.append(figure) or b"")
    compare.write_report(table, "score", tmp_path, resamples=5)
    thin = [path for own in drawn[0].axes[0].collections[-2:] for path in own.get_segments()]
    np.testing.assert_allclose(np.concatenate(thin), table[["step", "score"]])
