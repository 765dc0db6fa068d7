import re

import numpy as np
import pandas as pd
import pytest
import torch
import trimesh
from matplotlib import pyplot as plt
from matplotlib.image import imread
from scipy import stats

from examples.simulator import CLEARANCE, MOST_VIEWS, make_scene
from tests.support import ROOT, run_python, run_script

SCENES = 3  # does not divide by two
FIVE = ["return_h", "endpoint_gain", "endpoint_log_gain", "valid_steps", "valid_endpoint_rate"]


def run(folder, ranks=None):
    script = ROOT / "examples" / "next_best_view.py"
    arguments = script, "--scenes", SCENES, "--out", "out"
    return (
        run_python(*arguments, ranks=ranks, cwd=folder)
        if ranks
        else run_script(*arguments, cwd=folder)
    )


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
    middle = scene.surface.distances([]).samples.mean(dim=0)
    for view, position in zip(scene.views, scene.positions, strict=True):
        precision, coverage, _ = scene.surface.fscore(view, 0.05)
        assert precision == 1
        assert 0.1 < coverage < 0.6
        assert view.isnan().any()
        assert (view.nanmean(dim=0) - middle) @ position.double() > 0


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


def test_the_oracle_has_no_regret_and_random_views_are_closest(printed, rows):
    moves = printed_table(printed, "metres flown")
    assert moves.loc["oracle", ["regret", "rank", "percentile"]].tolist() == [0, 1, 1]
    assert moves.path_length.idxmin() == "random"
    saved = rows.groupby("policy").path_length.mean()
    np.testing.assert_allclose(moves.path_length, saved[moves.index], atol=1e-4)
    assert ((rows.coverage / 2 < rows.auc) & (rows.auc < rows.coverage)).all()


def test_the_paired_table_agrees_with_scipy(printed, rows):
    means = rows.pivot_table("endpoint_log_gain", "scene", "policy")
    test = stats.ttest_rel(means["oracle"], means["random"])
    line = re.search(r"^oracle .*", printed.split("Difference from random")[1], re.M)[0]
    found = [float(number) for number in re.findall(r"-?\d+\.\d+", line)[:3]]
    expected = [(means["oracle"] - means["random"]).mean(), *test.confidence_interval()]
    assert found == pytest.approx(expected, abs=6e-3)


def test_it_ends_with_a_report_of_the_saved_rows(folder, printed, rows):
    page = folder / printed.split()[-1]
    assert "coverage (%)" in page.read_text()
    cells = pd.read_csv(page.with_name("policies.csv")).query("score == 'coverage'")
    expected = 100 * rows.groupby("policy").coverage.mean()
    np.testing.assert_allclose(cells["mean"], expected[cells.policy])


@pytest.mark.parametrize("name", ["curves.png", "coverage.png"])
def test_plots_are_drawn_in_colour(folder, printed, name):
    image = imread(folder / "out" / name)[..., :3]
    assert (np.ptp(image, axis=-1) > 0.2).sum() > 500


def test_two_ranks_give_the_same(tmp_path, printed, rows):
    assert run(tmp_path, ranks=2) == printed
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out" / "rollouts.csv"), rows)


@pytest.fixture
def main(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    from examples import next_best_view

    monkeypatch.setattr(next_best_view, "ROLLOUTS", (0,))
    yield next_best_view.main
    plt.close("all")


@pytest.mark.filterwarnings("ignore:.*interval")  # two equal scenes
def test_a_folder_of_meshes_in_any_unit_with_other_files(main, tmp_path, capsys):
    meshes = tmp_path / "meshes"
    for name, extents in (("metres", [1, 2, 4]), ("millimetres", [1000, 2000, 4000])):
        (meshes / name).mkdir(parents=True)
        trimesh.creation.box(extents).export(meshes / name / "box.stl")
    (meshes / "scan.xyz").write_text("1 2 3")
    (meshes / "void.off").write_text("OFF\n0 0 0")
    (meshes / "LICENSE").write_text("MIT")
    main(["--meshes", str(meshes), "--out", str(tmp_path)])
    assert re.findall(r"Skipped (\S+)\. ", capsys.readouterr().err) == [
        "LICENSE",
        "scan.xyz",
        "void.off",
    ]
    coverage = (
        pd.read_csv(tmp_path / "rollouts.csv").pivot(index="policy", columns="scene").coverage
    )
    assert list(coverage) == ["metres/box.stl", "millimetres/box.stl"]
    assert coverage.min(axis=None) > 0.5
    np.testing.assert_allclose(*coverage.to_numpy().T, atol=0.005)


def test_policies_fly_only_where_there_is_room(main):
    from examples.next_best_view import POLICIES, Evaluation

    scene, shares = make_scene(0), torch.linspace(0, 1, 50)[:, None, None]
    assert scene.blocked.any()
    for policy in POLICIES:
        *_, eyes = Evaluation(policy).rollout(scene, 0)
        path = eyes[:-1] + shares * eyes.diff(dim=0)
        gaps = scene.surface.distances(path.reshape(-1, 3)).to_reference
        assert gaps[gaps.isfinite()].min() > CLEARANCE
    walled_in = scene._replace(blocked=torch.ones_like(scene.blocked))
    assert Evaluation("oracle").run(walled_in)["valid_steps"].tolist() == [0]


def test_a_folder_without_a_mesh(main, tmp_path):
    with pytest.raises(SystemExit, match="no mesh in"):
        main(["--meshes", str(tmp_path)])
