import re
import shlex

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from scipy import stats

from examples.simulator import MOST_VIEWS, make_scene
from rri_metrics.geometry import ReferenceSurface
from tests.support import ROOT, run_python

SCENES = 3  # does not divide by two
FIVE = ["return_h", "endpoint_gain", "endpoint_log_gain", "valid_steps", "valid_endpoint_rate"]


def run(folder, ranks=None):
    script = ROOT / "examples" / "next_best_view.py"
    return run_python(script, "--scenes", SCENES, "--out", "out", ranks=ranks, cwd=folder)


def printed_table(text, title):
    header, *rows = text.split(title)[1].split("\n\n")[0].splitlines()[1:]
    cells = {name: list(map(float, values)) for name, *values in map(str.split, rows)}
    return pd.DataFrame(cells, index=header.split()).T


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("one_process")


@pytest.fixture(scope="module")
def printed(folder):
    return run(folder)


@pytest.fixture(scope="module")
def rows(folder, printed):
    return pd.read_csv(folder / "out" / "rollouts.csv")


def test_cameras_see_the_true_surface_from_their_side():
    scene = make_scene(0)
    surface = ReferenceSurface(scene.vertices, scene.faces, samples=2000)
    for view in scene.views:
        precision, coverage, _ = surface.fscore(view, 0.05)
        assert precision == 1
        assert 0.1 < coverage < 0.6
        assert view.isnan().any()


def test_the_five_metrics_are_the_means_of_the_saved_rows(printed, rows):
    means = printed_table(printed, "rollouts per policy")
    assert list(means.index) == ["random", "heuristic", "oracle"]
    assert list(means.columns) == FIVE
    assert rows.groupby(["policy", "scene"]).size().tolist() == [3] * 3 * SCENES
    saved = rows.rename(columns={"valid_endpoint": "valid_endpoint_rate"}).groupby("policy")[FIVE]
    np.testing.assert_allclose(means, saved.mean().loc[means.index], atol=6e-5)
    assert 0 < means.endpoint_gain["random"] < means.endpoint_gain["oracle"] < 1


def test_some_episodes_end_early(rows):
    assert rows.valid_steps.tolist() == [make_scene(index).battery for index in rows.scene]
    assert rows.valid_steps.min() < MOST_VIEWS


def test_the_heuristic_ranks_better_than_chance_and_worse_than_the_oracle(printed):
    judged = printed_table(printed, "heuristic's ranking").loc["heuristic"]
    assert 3 / judged.valid_candidates < judged.top3_hit < 1
    assert 0 < judged.spearman < 1
    assert judged.regret > 0


def test_the_paired_table_agrees_with_scipy(printed, rows):
    means = rows.pivot_table("endpoint_log_gain", "scene", "policy")
    test = stats.ttest_rel(means["oracle"], means["random"])
    line = re.search(r"^oracle .*", printed.split("Difference from random")[1], re.M)[0]
    found = [float(number) for number in re.findall(r"-?\d+\.\d+", line)[:3]]
    expected = [(means["oracle"] - means["random"]).mean(), *test.confidence_interval()]
    assert found == pytest.approx(expected, abs=6e-3)


def test_the_printed_command_gives_the_table_again(folder, printed):
    program, *arguments = shlex.split(printed.splitlines()[-1])
    again = run_python("-m", "rri_metrics", *arguments, cwd=folder)
    assert program == "rri-metrics"
    assert "Difference from random" in again
    assert again.strip() in printed


@pytest.mark.parametrize("name", ["curves.png", "comparison.png"])
def test_plots_are_drawn_in_colour(folder, printed, name):
    image = imread(folder / "out" / name)[..., :3]
    assert (np.ptp(image, axis=-1) > 0.2).sum() > 500


def test_two_ranks_give_the_same(tmp_path, printed, rows):
    assert run(tmp_path, ranks=2) == printed
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out" / "rollouts.csv"), rows)
