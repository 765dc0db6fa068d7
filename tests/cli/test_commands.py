import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rri_metrics import ScoreTable
from rri_metrics.compare import aggregate_scores, compare_policies
from tests.support import ROOT, STORED, run_python

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
COMPARE = ["compare", "rows.csv", "--score", "rri"]
AGGREGATE = ["aggregate", "rows.csv", "--score", "rri", "--task", "scene"]


@pytest.fixture(autouse=True)
def rows(in_a_folder):
    labels = pd.MultiIndex.from_product(
        [["NA", "gréedy"], range(12), range(2)], names=["policy", "scene", "seed"]
    )
    rows = labels.to_frame(index=False).assign(rri=np.random.default_rng(0).random(len(labels)))
    rows.to_csv("rows.csv", index=False)
    return rows


def read_csv(text):
    exact = dict.fromkeys(
        ["mean", "difference", "value", "low", "high", "p_value", "p_adjusted"], float
    )
    return pd.read_csv(io.StringIO(text), keep_default_na=False, converters=exact)


def test_compare_gives_the_tables_of_the_function(rows, run):
    result = compare_policies(rows, "rri", baseline="NA", confidence=0.9, higher_is_better=False)
    flags = [*COMPARE, "--confidence", "0.9", "--no-higher-is-better"]
    paired = [*flags, "--baseline", "NA"]
    assert run(*paired).out == str(result).split("\n\nNote:")[0] + "\n"
    assert run(*paired, "--format", "markdown").out == result.to_markdown() + "\n"
    assert run(*paired, "--format", "latex").out == result.to_latex() + "\n"
    assert read_csv(run(*paired, "--format", "csv").out).equals(result.differences.reset_index())
    assert read_csv(run(*flags, "--format", "csv").out).equals(result.summary.reset_index())


def test_aggregate_gives_the_frame_of_the_function(rows, run):
    expected = aggregate_scores(rows, "rri", task="scene", resamples=1_000, seed=3)
    flags = [*AGGREGATE, "--resamples", "1000", "--seed", "3", "--format"]
    out, err = run(*flags, "csv")
    assert read_csv(out).equals(expected)
    assert "`" not in err
    assert json.loads(run(*flags, "json").out)["aggregates"] == expected.to_dict("records")
    assert "optimality_gap" in run(*flags, "markdown").out
    assert r"optimality\_gap" in run(*flags, "latex").out


def test_the_saved_rows_of_a_score_table_give_its_table(run):
    table = ScoreTable()
    scores = np.random.default_rng(0).random((3, 12), dtype=np.float32)
    for policy, own in zip([100, 20, "NA"], scores, strict=True):
        table.update({"rri": own}, policy=policy, scene=["007", *range(11)], seed=0)
    frame = table.to_frame()
    frame.to_csv("rows.csv")
    result = compare_policies(frame, "rri", baseline=20)
    assert run(*COMPARE, "--baseline", "20").out == f"{result}\n"
    saved = read_csv(run(*COMPARE, "--baseline", "20", "--format", "csv").out)
    assert np.array_equal(saved.iloc[:, 1:], result.differences)


@pytest.mark.parametrize(
    ("command", "name", "start"), [(COMPARE, "a.png", b"\x89PNG"), (AGGREGATE, "a.PDF", b"%PDF")]
)
def test_plot(run, command, name, start):
    run(*command, "--plot", name)
    assert Path(name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compare", "none.csv", "--score", "rri"], "none.csv: No such file"),
        (["compare", ".", "--score", "rri"], ". is a folder"),
        (["compare", "rows.csv", "./rows.csv", "--score", "rri"], "given twice"),
        ([*COMPARE, "--baseline", "x"], "one of 'NA', 'gréedy', got 'x'"),
        ([*COMPARE, "--unit", "policy"], "another column"),
        ([*COMPARE, "--confidence", "95"], "between 0 and 1"),
        ([*COMPARE, "--plot", "rows.csv"], "--plot to end in"),
        ([*COMPARE, "--plot", "none/a.png"], "folder that exists"),
        ([*AGGREGATE, "--run", "trial"], "line 1: expected one column 'trial'"),
    ],
)
def test_an_error_is_one_line(run, arguments, message):
    out, err = run(*arguments, status=2)
    assert out == "" and message in err and err.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "unused"),
    [(["compare", "--help"], ["numpy", "pandas", "torch"]), (COMPARE, ["matplotlib", "torch"])],
)
def test_imports(arguments, unused):
    code = (
        "import atexit, runpy, sys; atexit.register(lambda: print(*sys.modules));"
        "runpy.run_module('rri_metrics', run_name='__main__')"
    )
    modules = run_python("-c", code, *arguments).splitlines()[-1].split()
    assert "rri_metrics.cli" in modules and not set(unused) & set(modules)


def test_a_pipe_under_an_ascii_locale(run):
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    out = subprocess.check_output(
        [sys.executable, "-m", "rri_metrics", "compare", "/dev/stdin", "--score", "rri"],
        input=Path("rows.csv").read_bytes(),
        env={**os.environ, **ascii_only, "PYTHONPATH": str(ROOT)},
        timeout=120,
    )
    assert out.decode() == run(*COMPARE).out


def test_a_missing_extra_names_the_install_command():
    code = "import sys; sys.modules['pandas'] = None; from rri_metrics.cli import main;"
    code += "sys.stderr = sys.stdout; assert main() == 2"
    assert 'pip install ".[report]"' in run_python("-c", code, *COMPARE)


def test_json_version_1_keeps_its_keys(run):
    """Keys may be added within a version, but none goes or changes its meaning."""
    stored = json.loads((STORED / "compare-v1.json").read_text())

    def ask(rows):
        Path("rows.csv").write_text(f"policy,scene,rri\n{rows}")
        return json.loads(run(*COMPARE, "--baseline", "a", "--format", "json").out)

    paired, both = ask("a,x,1\na,y,3\nb,x,2"), ask("a,x,1\na,y,3\nb,x,2\nb,y,9")
    assert list(paired) == list(stored) and paired["version"] == stored["version"] == 1
    assert paired["options"].items() >= stored["options"].items()
    assert paired["differences"] == stored["differences"]
    assert paired["summary"][1] == stored["summary"][1]
    assert both["summary"][0] == pytest.approx(stored["summary"][0])


def test_a_closed_pipe_does_not_cost_the_plot():
    theirs, ours = os.pipe()
    os.close(theirs)
    command = [sys.executable, "-m", "rri_metrics", *COMPARE, "--plot", "a.svg"]
    done = subprocess.run(
        command, stdout=ours, env={**os.environ, "PYTHONPATH": str(ROOT)}, timeout=120
    )
    os.close(ours)
    assert done.returncode == 1 and "<svg" in Path("a.svg").read_text()
