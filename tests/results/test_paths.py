import os
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rri_metrics._results import _limits, read, read_results
from rri_metrics._results._patterns import Pattern
from tests.support import raises


def rows(*arguments, **options):
    return read_results(*arguments, **options).to_numpy().tolist()


def test_placeholders_become_labels(write):
    write("runs/slow/reach/seed_01/a.csv", "r,scene\n1,x\n")
    write("runs/fast/reach/seed_2/a.csv", "r,scene\n4,x\n")
    write("runs/fast/reach/seed_best/a.csv", "r,scene\n9,x\n")
    table = read_results(Path("runs/{policy}/{task}/seed_{seed:d}/*.csv"), "r", labels="scene")
    assert table.to_dict("list") == {
        "scene": ["x", "x"],
        "policy": ["fast", "slow"],
        "task": ["reach", "reach"],
        "seed": ["2", "01"],
        "r": [4, 1],
    }
    assert table["policy"].dtype != "category"


@pytest.mark.parametrize(
    ("pattern", "labels"),
    [
        ("**/{a}.csv", ["ppo-Ant-v4"]),
        ("x/**/{a:w}-{b}.csv", ["ppo", "Ant-v4"]),
        ("x/{a}/**", ["ppo"]),
        ("[wx]/p?o/{a:w}-*", ["ppo"]),
        ("[!a]//{a}/{a}-{b}-v{c:d}.csv", ["ppo", "Ant", "4"]),
        ("./x/../x/{a}/*", ["ppo"]),
        ("~/x/{a}/*", ["ppo"]),
    ],
)
def test_patterns(write, monkeypatch, pattern, labels):
    monkeypatch.setenv("HOME", os.getcwd())
    write("x/ppo/ppo-Ant-v4.csv", "r\n1\n")
    assert rows(pattern, "r") == [[*labels, 1]]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("x/{a}-{b}.csv", "{'a': 'ppo', 'b': 'Ant-v12'} and {'a': 'ppo-Ant', 'b': 'v12'}"),
        ("x/*{a:d}.csv", "{'a': '12'} and {'a': '2'}"),
        ("{a}.csv", "No file matches '{a}.csv'"),
        ("{a}", "No file matches"),
        ("x", "x is a folder. Name its result files by a pattern"),
        ("x/{a:d}.csv", "No file matches"),
        ("x/{a:f}.csv", "Expected {a}, {a:d} or {a:w}, got {a:f}"),
        ("x/{r}.csv", "another column, got 'r' twice"),
        (["x/*", "*/*.csv"], "given twice"),
        ([], "one or more paths"),
    ],
)
def test_bad_patterns(write, pattern, message):
    write("x/ppo-Ant-v12.csv", "r\n1\n")
    with raises(ValueError, re.escape(message)):
        read_results(pattern, "r")


@given(st.text("ab-", max_size=7))
def test_a_name_is_read_only_if_it_splits_in_one_way(name):
    splits = [(name[:at], name[at + 1 :]) for at in range(1, len(name) - 1) if name[at] == "-"]
    if len(splits) > 1:
        with raises(ValueError, "two ways"):
            Pattern("{x}-{y}").match(name)
    else:
        expected = [{"x": x, "y": y} for x, y in splits]
        assert [Pattern("{x}-{y}").match(name)] == (expected or [None])


def test_what_exists_is_taken_literally(write):
    write("{a}[1].csv", "r\n1\n")
    write("x1.csv", "r\n2\n")
    write("try[2]/y.csv", "r\n3\n")
    assert rows("{a}[1].csv", "r") == [[1]]
    assert rows("try[2]/{a}.csv", "r") == [["y", 3]]


def test_a_label_from_the_path_of_some_files_and_a_column_of_others(write):
    write("new/ours.csv", "r\n1\n")
    write("old.csv", "policy,r\ntheirs,2\n")
    assert rows(["new/{policy}.csv", "old.csv"], "r") == [["ours", 1], ["theirs", 2]]


def test_the_path_and_the_file_must_agree(write):
    write("a.csv", "Policy,r\na,1\n")
    assert rows("{policy}.csv", "r") == [["a", 1]]
    write("b.csv", "policy,r\nb,1\nc,2\n")
    with raises(ValueError, "b.csv: its path gives the policy 'b', but its contents 'c'"):
        read_results("{policy}.csv", "r")


def test_steps_from_a_placeholder(write):
    write("at_100.csv", "r\n2\n")
    write("at_20.csv", "r\n1\n")
    assert rows("at_{n}.csv", "r", step="n") == [[20, 1], [100, 2]]
    write("at_best.csv", "r\n1\n")
    with raises(ValueError, "Expected {n} to be a number, got 'best'"):
        read_results("at_{n}.csv", "r", step="n")


def test_the_number_of_files_is_limited(write, monkeypatch):
    monkeypatch.setattr(_limits, "FILES", 2)
    for name in "abc":
        write(f"{name}.csv", "unread")
    with raises(ValueError, "more than the limit of 2 files"):
        read_results("*.csv", "r")


def test_a_pattern_matches_regular_files_once_and_follows_no_loop(write):
    write("runs/seed_0/a.csv", "r\n1\n")
    write("elsewhere/a.csv", "r\n2\n")
    os.symlink("..", "runs/seed_0/up")
    os.symlink("seed_0", "runs/latest")
    os.symlink("../elsewhere", "runs/seed_1")
    os.symlink("../runs", "elsewhere/back")
    os.mkfifo("runs/seed_0/pipe.csv")
    for pattern in "runs/**/{run}/*.csv", "runs/{run}/*.csv":
        assert rows(pattern, "r") == [["seed_0", 1], ["seed_1", 2]]
    os.symlink("gone", "runs/seed_0/b.csv")
    with pytest.warns(UserWarning, match="b.csv: skipped, because it is a link that leads nowhere"):
        assert rows("runs/seed_0/*.csv", "r") == [[1]]


def test_files_to_skip(write):
    write("a.csv", "r\n1\n")
    write("report.csv", "x\n2\n")
    assert read("*.csv", "r", skip={os.path.realpath("report.csv")}).files == ["a.csv"]
    assert read("r*", "x", skip={os.path.realpath("report.csv")}).files == ["report.csv"]


@pytest.mark.parametrize(
    ("names", "pattern"),
    [
        ("ppo/seed_0/a.csv ppo/seed_1/a.csv sac/seed_0/a.csv", "{policy}/seed_{seed}/a.csv"),
        ("PPO_1/a.csv PPO_2/a.csv SAC_1/a.csv", "{policy}_{seed:d}/a.csv"),
        ("ppo/ant.csv ppo/cheetah.csv sac/ant.csv", "{policy}/{task}.csv"),
        ("a/X-v1/r.csv a/Y-v1/r.csv b/X-v1/r.csv b/Y-v1/r.csv", "{policy}/{task}/r.csv"),
        ("a/X-v0/r.csv a/X-v1/r.csv b/X-v0/r.csv b/X-v1/r.csv", "{policy}/{task}/r.csv"),
        ("a-X-v1/r.csv a-Y-v1/r.csv b-X-v1/r.csv b-Y-v1/r.csv", "{policy:w}-{task}/r.csv"),
        ("a/version_0/m.csv a/version_1/m.csv b/version_0/m.csv", "{policy}/version_{part}/m.csv"),
        ("a/0.monitor.csv a/1.monitor.csv b/0.monitor.csv", "{policy}/*.monitor.csv"),
    ],
)
def test_a_folder_is_answered_with_a_pattern_that_fits(write, names, pattern):
    for name in names.split():
        write(f"runs/{name}", "r\n1\n")
        write(f"runs/{os.path.dirname(name)}/model.pt", "")
    for path in "runs", "runs/*.parquet":
        with raises(ValueError, re.escape(f"'runs/{pattern}' ({len(names.split())} files, such")):
            read_results(path, "r")
    assert len(rows(f"runs/{pattern}", "r")) == len(names.split())
