"""What is kept beside the names that were asked for."""

import json

import numpy as np
import pandas as pd
import pytest

from rri_metrics._results import read, read_results
from rri_metrics.logs import JsonlSink
from tests.results.test_paths import rows

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def test_roles_are_text_and_other_columns_numbers_if_they_can_be(write):
    write("a.csv", ",Algo,seed,lr,note,timesteps,r\n0,NA,007,1e-3,x,20,1\n1,NA,7,0.1,5,10,\n")
    write("b.csv", "algo;r;lr\nb;2,5;0,5\n")
    expected = {
        "r": [1, np.nan, 2.5],
        "Algo": ["NA", "NA", "b"],
        "seed": ["007", "7", np.nan],
        "lr": [1e-3, 0.1, 0.5],
        "note": ["x", "5", None],
        "timesteps": [20, 10, np.nan],
    }
    table = read_results("*.csv", "r")
    pd.testing.assert_frame_equal(table.isna(), pd.DataFrame(expected).isna())
    for name, values in expected.items():
        assert table[name].dropna().tolist() == pd.Series(values).dropna().tolist()


def test_a_column_with_text_in_any_file_is_text(write):
    write("a.csv", "r,size\n1,64\n")
    write("b.csv", "r,size\n2,large\n")
    assert rows("*.csv", "r") == [[1, "64"], [2, "large"]]


def test_other_columns_never_make_reading_fail(write):
    write("a.csv", "t,r,x,x,step,seed\n1,1,#DIV/0!,2,a,\n2,1,1.2.3,3,b,0\n")
    table = read_results("a.csv", "r", step="t")
    assert list(table) == ["step", "r", "x", "x.1", "step.1", "seed"] and len(table) == 2


def test_parquet_keeps_single_values_only():
    when = pd.to_datetime(["2026-01-01", "2026-01-02"])
    frame = pd.DataFrame({"r": [1, 2], "path": [[1], [2, 3]], "image": [b"a", b"b"], "when": when})
    frame.assign(seed=pd.array([7, None], "Int64"), n=pd.Categorical([3, 4])).to_parquet("a")
    table = read_results("a", "r")
    assert list(table) == ["r", "when", "seed", "n"]
    assert table["seed"][0] == "7" and table["n"].tolist() == [3, 4]


def test_labels_that_differ_in_form_or_kind_of_space_are_one(write):
    write("a.csv", "policy,r\nour net,1\nour\u00a0net,2\n\uff4fur net,3\nOur net,4\n")
    assert read("a.csv", "r").table["policy"].cat.categories.tolist() == ["our net", "Our net"]


def test_the_table_can_be_edited(write):
    table = read_results(write("a.csv", "policy,step,r,x\na,1,0.5,u\nb,2,1,v\n"), "r")
    table.loc[0] = table.loc[1]
    assert table.iloc[0].tolist() == table.iloc[1].tolist()


def sweep(run):
    """Two learning rates by two seeds, among all that a real config has."""
    return {
        "policy": "MlpPolicy",
        "seed": run % 2,
        "optimizer": {"lr": [0.1, 0.01][run // 2], "name": "adam"},
        "log_dir": f"/logs/{run}",
        "device": f"cuda:{run % 2}",
        "date": ["mon", "tue"][run // 2],
    }


def test_of_a_config_only_what_could_be_a_factor_is_kept(log):
    for run in range(4):
        log(f"ppo/{run}", {1: {"r": run}}, sweep(run))
    table = read_results("{algo}/{run}/*", "r")
    assert list(table) == ["algo", "run", "step", "r", "optimizer/lr"]
    assert table["optimizer/lr"].tolist() == [0.1, 0.1, 0.01, 0.01]


def test_of_a_document_likewise(write):
    for run in range(4):
        write(f"ppo/{run}.json", json.dumps(sweep(run) | {"r": [1, 2], "config": {"step": 5}}))
    assert list(read_results("{algo}/{run}.json", "r")) == ["algo", "run", "r", "optimizer/lr"]


def test_a_key_that_alone_tells_files_apart_is_kept(write):
    for lr in 1, 2:
        write(f"{lr}.json", json.dumps({"config": {"lr": lr, "gamma": 1}, "r": 0}))
    assert rows("*.json", "r") == [[0, 1], [0, 2]]


def test_a_document_per_checkpoint_keeps_its_step(write):
    for step in 1, 2:
        write(f"{step}.json", json.dumps({"step": step, "r": 0}))
    assert rows("*.json", "r") == [[0, 1], [0, 2]]


def test_a_config_names_the_roles_that_the_path_leaves_open(log):
    for seed in range(2):
        config = {"algo": "ppo", "seed": seed, "env": "gym", "env_id": f"v{seed}", "prompt": "go"}
        log(f"runs/{seed}", {1: {"r": seed}}, config)
    assert read_results("runs/*/*", "r").to_dict("list") == {
        "step": [1, 1],
        "r": [0, 1],
        "algo": ["ppo", "ppo"],
        "env_id": ["v0", "v1"],
        "seed": ["0", "1"],
    }


def test_seeds_in_one_file_are_runs_and_a_restart_keeps_its_seed():
    for config, step in ({"seed": 0}, 1), ({"seed": 1}, 1), ({"resumed": True}, 2), ({}, 3):
        with JsonlSink("a") as sink:
            sink.write_config(config)
            sink.write({"r": 1}, step)
    table = read_results("a", "r")[["seed", "step"]]
    assert table.to_numpy().tolist() == [["0", 1], ["1", 1], ["1", 2], ["1", 3]]


def test_steps_as_a_label_or_in_the_path(log, write):
    log("run", {5: {"r": 1}})
    assert rows("run/*", "r", labels="step") == [["5", 1]]
    write("at_20.csv", "r\n1\n")
    assert rows("at_{timestep}.csv", "r") == [[20, 1]]


def test_optional_labels_read_as_they_were_written(log, write):
    write("a.csv", "lr,r\n1e-3,1\n,2\n")
    write("b.csv", "r\n3\n")
    log("run", {1: {"r": 4}}, {"lr": 0.5})
    table = read(["*.csv", "run/*"], "r", optional_labels=["lr"]).table
    assert table.sort_values("r")["lr"].astype(object).fillna("").tolist() == [
        "1e-3",
        "",
        "",
        "0.5",
    ]
