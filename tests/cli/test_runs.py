"""The commands on training runs: steps, folders, and what is assumed about them."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rri_metrics.compare import aggregate_scores, compare_policies, learning_curves, policy_table
from rri_metrics.logs import JsonlSink
from tests.cli.test_commands import read_csv

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def rows():
    """Task `b` is trained for twice as long as `a`."""
    labels = [["ppo", "sac"], ["a", "b"], range(3), [10, 20, 30]]
    index = pd.MultiIndex.from_product(labels, names=["policy", "task", "seed", "step"])
    rows = index.to_frame(index=False).assign(r=np.random.default_rng(0).random(len(index)))
    rows["step"] *= 1 + (rows["task"] == "b")
    rows.to_csv("rows.csv", index=False)
    return rows


@pytest.fixture
def ask(run):
    def ask(command, text=None):
        if text is not None:
            Path("a.csv").write_text(text.replace(" ", "\n"))
        return json.loads(run(*command.split(), "--format", "json").out)

    return ask


def means(document):
    return [row["mean"] for row in document["summary"]]


def test_curves_give_the_frame_of_the_function(rows, run):
    for flags, options in {
        "": {},
        "--steps 2 --statistic mean": {"steps": 2, "statistic": "mean"},
        "--steps 15 30 --by-task": {"steps": [15, 30], "by_task": True},
        "--bootstrap shared --seed 1": {"bootstrap": "shared", "seed": 1},
    }.items():
        command = f"curves rows.csv --score r --resamples 50 --format csv {flags}".split()
        assert read_csv(run(*command).out).equals(
            learning_curves(rows, "r", resamples=50, **options)
        )
    out = run("curves", "rows.csv", "--score", "r", "--by-task", "--plot", "a.svg").out
    assert out.count("iqm of r by policy and step") == 2 and "<svg" in Path("a.svg").read_text()


def test_a_folder_of_logs_gives_the_same_as_a_table(rows, ask):
    for (policy, task, seed), own in rows.groupby(["policy", "task", "seed"]):
        with JsonlSink(f"runs/{policy}/{task}-{seed}.jsonl") as sink:
            sink.write_config({"seed": seed})
            for step, score in zip(own["step"], own["r"], strict=True):
                sink.write({"r": score}, step)
    for command in "curves", "aggregate --last 2", "aggregate", "compare --unit seed":
        command += " --resamples 50" * ("compare" not in command) + " --score r"
        assert ask(f"{command} runs/{{policy}}/{{task}}-*") == ask(f"{command} rows.csv")


def test_last_takes_the_end_of_each_run_in_each_task(rows, ask):
    final = rows.groupby(["policy", "task", "seed"]).tail(2)
    expected = final.groupby("policy")["r"].mean().tolist()
    rows.rename(columns={"seed": "trial", "step": "frames"}).to_csv("b.csv")
    for flags in "rows.csv --unit Seed", "b.csv --unit task --run trial --step frames":
        assert means(ask(f"compare {flags} --score r --last 2")) == pytest.approx(expected)
    aggregates = ask("aggregate rows.csv --score r --last 2 --resamples 9")["aggregates"]
    assert [row["value"] for row in aggregates[::4]] == pytest.approx(expected)


@pytest.mark.parametrize(("flag", "column"), [("--task", "task"), ("--run", "seed")])
def test_a_column_named_step_may_hold_the_tasks_or_the_runs(rows, ask, flag, column):
    rows = rows.groupby(["policy", "task", "seed"], as_index=False)["r"].mean()
    command = "aggregate a.csv --score r --resamples 50"
    expected = ask(command, rows.to_csv(index=False))["aggregates"]
    renamed = rows.rename(columns={column: "step"}).to_csv(index=False)
    assert ask(f"{command} {flag} step", renamed)["aggregates"] == expected


def test_last_takes_the_end_of_each_scene(ask):
    text = "policy,scene,seed,step,r a,short,0,1,0 a,short,0,2,2 a,long,0,2,0 a,long,0,3,4"
    assert means(ask("compare a.csv --score r --unit seed --last 1", text)) == [3]
    assert ask("table a.csv --score r --unit seed --last 1")["table"][0]["mean"] == 3
    for flags in "", "--task scene", "--run Scene --at own":
        assert ask(f"aggregate a.csv --score r --last 1 {flags}")["aggregates"][0]["value"] == 3


def test_wide(ask):
    assert means(ask("compare a.csv --score r --wide", "scene,seed,x,y a,0,1,4 b,0,3,6")) == [2, 5]
    command = "curves a.csv --score r --wide {policy}/{seed:d} --statistic mean --resamples 9"
    curves = ask(command, "Step,x/0,x/1,x/min 1,1,3,0 2,,5,0 3,2,8,0")["curves"]
    assert [row["value"] for row in curves] == [2, 5]  # One run lacks step 2.


def test_table_gives_the_result_of_the_function(rows, run, ask):
    rows["a=b"] = 1 - rows["r"]
    rows.to_csv("rows.csv")
    layout = {"lower_is_better": "a=b", "scale": {"a=b": 100}, "titles": {"r": "x=y"}, "last": 1}
    expected = policy_table(rows, ["r", "a=b"], unit="seed", by="task", reference="ppo", **layout)
    command = "table rows.csv --score r --score a=b --unit seed --by task --last 1 --reference ppo "
    command += "--lower-is-better a=b --scale a=b=100 --titles r=x=y"
    assert run(*command.split(), "--format", "latex").out == expected.to_latex() + "\n"
    assert ask(command)["table"] == expected.frame.to_dict("records")
    for wrong in "r=much", "s=1":
        assert "--scale SCORE=NUMBER" in run(*command.split(), "--scale", wrong, status=2).err
    err = run(*command.split(), "--normalize", "bounds.csv", status=2).err
    assert "one score with --normalize" in err


def test_a_report_inside_the_folder_that_is_read_can_be_written_again(run, monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    Path("ppo").mkdir()
    Path("ppo/a.csv").write_text("scene,r\nx,1\ny,3\n")
    for _ in range(2):
        run("report", "~/{policy}/*.csv", "--score", "r", "--out", "~/report")
        assert pd.read_csv("report/policies.csv")["mean"].tolist() == [2]


def test_a_placeholder_that_no_flag_names_is_refused_like_a_column(ask, run):
    for lr in 1, 2:
        for seed in range(3):
            Path(f"p_{lr}_{seed}.csv").write_text(f"step,r\n1,0\n{20 + lr + seed},{lr}\n")
    command = "compare {policy}_{lr}_{seed}.csv --score r"
    assert "--policy policy lr" in run(*command.split(), status=2).err
    assert means(ask(f"{command} --policy policy lr --at own")) == [1, 2]


def test_roles_are_found_or_given_up(ask, run):
    text = "algo,trial,Global_Step,r a,0,1,0 a,0,2,1 a,1,1,0 a,1,2,3"
    document = ask("compare a.csv --score r", text)
    assert means(document) == [2] and document["notes"] == []
    assert {"policy": "algo", "unit": "trial", "task": None}.items() <= document["options"].items()
    assert means(ask("compare a.csv --score r --no-step")) == [1]
    assert ask("compare a.csv --score r --no-run")["summary"][0]["units"] == 1
    assert "'task'" in run("compare", "a.csv", "--score", "r", "--task", "task", status=2).err


def test_a_further_column_of_a_role_may_be_empty(ask):
    text = "policy,lr,seed,r ppo,0.1,0,1 ppo,0.5,0,2 random,,0,0"
    summary = ask("compare a.csv --score r --policy policy lr", text)["summary"]
    assert [row["policy"] for row in summary] == ["ppo, lr=0.1", "ppo, lr=0.5", "random"]


def test_normalize(rows, ask, run):
    Path("bounds.csv").write_text("task;low;high\nb;0;0,5\na;-1;1\nc;0;1\n")
    rows["r"] = np.where(rows["task"] == "a", (rows["r"] + 1) / 2, rows["r"] * 2)
    flags = "rows.csv --score r --normalize bounds.csv"
    expected = (
        rows.groupby(["policy", "task", "seed"]).tail(1).groupby("policy")["r"].mean().tolist()
    )
    assert means(ask(f"compare {flags}")) == pytest.approx(expected)
    assert ask(f"aggregate {flags} --resamples 9")["aggregates"][0]["value"] == pytest.approx(
        expected[0]
    )
    for text, message in {"a,0,1": "got none for 'b'", "a,0,1\na,0,2": "more for 'a'"}.items():
        Path("bounds.csv").write_text(f"task,low,high\n{text}")
        assert message in run("curves", *flags.split(), status=2).err


def test_curves_go_by_task_without_a_common_scale(rows, ask):
    rows.eval("r = 100 * r").to_csv("rows.csv")
    command = "curves rows.csv --score r --resamples 9"
    assert "task" in ask(command)["curves"][0]
    for flag in "--same-scale", "--normalize minmax", "--unit task":
        assert "task" not in ask(f"{command} {flag}")["curves"][0]


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--bounds -1 1 --interval t", {"bounds": (-1, 1), "interval": "t"}),
        ("--bounds 0 none --paired", {"bounds": (0, None), "paired": True}),
        ("--at 20 --last 60% --lower-is-better", {"at": 20, "last": "60%", "lower_is_better": "r"}),
        ("--at 70 --failed -1 --same-scale", {"at": 70, "failed": -1, "same_scale": True}),
        ("--at 70 --failed r=0 --unit task", {"at": 70, "failed": 0, "unit": "task"}),
        ("--repeats seed --scale r=100", {"repeats": "seed", "scale": {"r": 100}}),
    ],
)
def test_each_flag_is_its_option_on_every_command(rows, ask, flags, options):
    def records(frame):
        return frame.astype(object).where(frame.notna(), None).to_dict("records")

    flags = f"rows.csv --score r {flags}"
    expected = compare_policies(rows, "r", baseline="ppo", **options).differences.reset_index()
    assert ask(f"compare {flags} --baseline ppo")["differences"] == records(expected)
    assert ask(f"table {flags}")["table"] == records(policy_table(rows, "r", **options).frame)
    expected = aggregate_scores(rows, "r", resamples=9, **options)
    assert ask(f"aggregate {flags} --resamples 9")["aggregates"] == records(expected)
    expected = learning_curves(rows, "r", resamples=9, **options)
    assert ask(f"curves {flags} --resamples 9")["curves"] == records(expected)


def test_notes_are_worded_for_the_command_line(run):
    Path("a.csv").write_text("policy,seed,step,r\na,0,1,1\na,1,1,2\nb,0,1,1\nb,0,9,1\n")
    out, err = run("compare", "a.csv", "--score", "r", "--format", "json")
    assert "give --at own." in err and "`" not in err
    assert json.loads(out)["notes"] == [line.removeprefix("note: ") for line in err.splitlines()]


def test_a_remedy_that_switches_something_off_is_a_flag_that_works(ask, run):
    Path("a.csv").write_text("policy,scene,r\na,0,1\na,1,2\nb,2,1\nb,3,5\n")
    assert "give --no-paired." in run("compare", "a.csv", "--score", "r", status=2).err
    assert means(ask("compare a.csv --score r --no-paired")) == [1.5, 3]
