"""`rri-metrics list`."""

import json
import os
import sys

import numpy as np
import pytest

from rri_metrics._results import read
from rri_metrics.cli import main
from rri_metrics.logs import JsonlSink, RLRun
from tests.support import unchecked


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        with unchecked():
            assert main(["list", *arguments]) == status
        return capsys.readouterr()

    return run


@pytest.fixture
def ask(run):
    return lambda *arguments: json.loads(run(*arguments, "--format", "json").out)


def test_a_folder(ask, run, write):
    with JsonlSink("runs/a.jsonl") as sink:
        sink.write_config({"env": {"id": "Ant"}})
        sink.write({"r": 1, "loss": 1}, 5)
        sink.write({"r": 1}, 1_000_000)
    write("runs/b.csv", "timesteps;policy;r\n1;a;\n2;a;0,5\n3;a;0,6\n")
    write("runs/c.csv", '#{"t_start": 0}\nr,l,t\n1,10,1\n1,20,2\n')
    write("runs/d.csv", b"\x80\x05")
    write("runs/model.pt", b"\x80\x05")
    answer = ask("runs")
    assert [list(row.values())[1:] for row in answer["names"]] == [
        ["JsonlSink", "r", "updates", 2, 5, 1_000_000],
        ["JsonlSink", "loss", "updates", 1, 5, 5],
        ["CSV", "timesteps", "column", 3, 1, 3],
        ["CSV", "r", "column", 2, 2, 3],
        *(["monitor", name, "column", 2, 10, 30] for name in "rlt"),
    ]
    assert [row["name"] for row in answer["labels"]] == ["env/id", "policy"]
    out, err = run("runs")
    assert "runs/a.jsonl (JsonlSink; labels: env/id)" in out and " 1000000\n" in out
    assert "d.csv: it is a pickle" in err and "model.pt" not in err and "'runs/a.jsonl' (1" in err
    assert run("runs", "--format", "csv").out.startswith("file,format,name,kind,values,")
    assert "error: runs/model.pt: it is a pickle" in run("runs/*.pt", status=2).err


FILES = {
    "Results\nseed,3\n\npolicy,r,note\nppo,1,a long note\n": ["r"],
    ",0,1\nppo,0.5,1\nsac,2,3\n": ["0", "1"],
    "0,7.5\n1,8.5\n": ["value"],
    "step,r\n1,1\nstep,r,won\n2,2,1\n": ["step", "r", "won"],
    "policy,r,s\nppo,85%,1\n": ["s"],
    "policy | r\n--|--\nppo | 1\n": ["r"],
    '{"a": {"r": 1, "name": "x"}}\n{"a": {"r": 2}, "b": [1, 2]}\n': ["a/r", "b"],
    '{"n": 1, "tasks": [{"id": "x", "won": [true]}], "loss": [1, 2]}': ["n", "tasks/won", "loss"],
}


@pytest.mark.parametrize("text", FILES)
def test_the_names_are_exactly_those_that_can_be_read(ask, write, text):
    assert [row["name"] for row in ask(write("a", text))["names"]] == FILES[text]
    for name in FILES[text]:
        assert read("a", name).table[name].notna().any()


def test_the_names_of_arrays_and_series(ask, write):
    np.savez("a.npz", timesteps=[1, 2], results=[[1, 2], [3, 4]], other=[1, 2, 3])
    with RLRun("a.db") as run:
        run.log_episodes("r", 1, env=0, rl_step=1, episode=0, labels={"split": "eval"})
    write("a.json", '{"ppo": {"r": [1]}}')
    found = ask("a.npz", "a.db", "a.json/{policy}")["names"]
    names = [(row["name"], row["values"]) for row in found]
    assert names == [("results", 4), ("other", 3), ("r[split=eval]", 1), ("r", 1)]


def test_links(run, write):
    os.symlink(write("rows.csv", "r\n1\n"), "latest.csv")
    os.symlink("gone", "broken.csv")
    out, err = run(".")
    assert "rows.csv (CSV)" in out and "latest" not in out and "broken.csv: skipped" in err


def test_progress_shows_on_a_terminal_only(run, write, monkeypatch):
    pytest.importorskip("tqdm")
    termios = pytest.importorskip("termios")
    assert run(write("rows.csv", "r\n1\n")).err == ""
    ours, theirs = os.openpty()
    if hasattr(termios, "tcsetwinsize"):
        termios.tcsetwinsize(theirs, (24, 80))
    with (
        open(theirs, "w") as terminal,
        open(ours, "rb", 0) as screen,
        monkeypatch.context() as patch,
    ):
        patch.setattr(sys, "stderr", terminal)
        run("rows.csv")
        assert b"reading" in screen.read(9_999)
