import re
import runpy
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rri_metrics.compare import final_scores, read_results
from tests.support import ROOT, run_script, unchecked


@pytest.fixture
def run_here(monkeypatch, capsys):
    """Run an example in this process, which has its imports already."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        with unchecked():
            runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def scalars(events):
    return {tag: [x.value for x in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def test_pettingzoo_game(run_here):
    pytest.importorskip("pettingzoo")
    printed = (
        run_here("pettingzoo_game.py"),
        run_script(ROOT / "examples/pettingzoo_game.py", ranks=2),
    )
    one, two = (dict(line.split(maxsplit=1) for line in x.splitlines()) for x in printed)
    assert all(float(own.pop("agent/steps_per_second")) > 0 for own in (one, two))
    assert one == two
    assert one["agent/steps"] == "280"
    assert float(one["agent/score/player_0"]) == -float(one["agent/score/player_1"])
    assert sum(map(int, re.findall(r"\d+", one["action/player_0"]))) == 280


def test_cartpole(run_here, tmp_path):
    pytest.importorskip("gymnasium")
    run_here("cartpole.py", "--out", tmp_path / "one")
    run_script(ROOT / "examples/cartpole.py", "--out", tmp_path / "two", ranks=2)
    one, two = (scalars(EventAccumulator(str(tmp_path / name)).Reload()) for name in ("one", "two"))
    assert one == two
    assert one["episodes"] == [15] * 3
    assert one["return"] == one["length"] == sorted(one["length"])  # a reward of 1 per step


def test_train_sb3(run_here, tmp_path):
    pytest.importorskip("stable_baselines3")
    printed = run_here("train_sb3.py", "--out", tmp_path, "--steps", 512, "--seeds", 1)
    runs = re.search(r'report "(.*?)"', printed)[1]
    final = final_scores(read_results(runs, "return"), "return")
    expected = [f"{x.policy}, seed 0: return {x[-1]:.1f}" for x in final.itertuples()]
    assert printed.splitlines()[:2] == expected


def test_reinfors_collection(run_here, tmp_path):
    pytest.importorskip("reinfors")
    printed = re.findall(
        r"(\d+) episodes, (\d+) rows", run_here("reinfors_collection.py", "--out", tmp_path)
    )
    events = EventAccumulator(str(tmp_path), size_guidance={"histograms": 0}).Reload()
    stored = scalars(events)
    assert stored["sampling/infer_rows"] == [int(rows) for _, rows in printed]
    lengths = [event.histogram_value for event in events.Histograms("episodes/length")]
    assert [x.num for x in lengths] == stored["episodes/count"] == [int(n) for n, _ in printed]
    assert [x.sum / x.num for x in lengths] == pytest.approx(stored["episodes/mean_length"])
