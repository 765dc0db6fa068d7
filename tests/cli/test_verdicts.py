"""Tables on which a careless default gives the wrong answer. Function, command and report agree."""

import json
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rri_metrics.compare import compare_policies, learning_curves, policy_table, write_report
from tests.cli.test_commands import read_csv
from tests.support import raises, unchecked

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def table_of(score, formula, noise=0.0, **labels):
    """`formula` gives the score of each combination of labels, or None for no row."""
    ranges = [range(own) if isinstance(own, int) else own for own in labels.values()]
    rows = [(*row, formula(*row)) for row in product(*ranges)]
    table = pd.DataFrame([row for row in rows if row[-1] is not None], columns=[*labels, score])
    table[score] += np.random.default_rng(0).normal(0, noise, len(table))
    return table


def rollouts():
    """a's good model has ten times the rollouts of its poor one."""
    return table_of(
        "coverage",
        lambda p, scene, seed, n: None if seed and n else [0.8, 0.4][seed] if p == "a" else 0.65,
        0.002,
        policy="ab",
        scene=12,
        seed=2,
        rollout=10,
    ).drop(columns="rollout")


SWEEP = table_of(
    "return",
    lambda p, lr, seed: seed + {"ppo": [90, 50], "sac": [80, 78]}[p][lr < 1e-3],
    policy=["ppo", "sac"],
    lr=[1e-3, 1e-4],
    seed=4,
)
CATEGORIES = table_of(
    "coverage", lambda *_: 0.4, 0.01, policy="ab", category=["bed", "car", "cup"], scene=4
)
DEAD = table_of(
    "return",
    lambda p, seed, step: None if seed == 2 and step > 10**4 else float(step > 10**4),
    policy="a",
    seed=3,
    step=[10**3, 10**4, 10**5],
)
REFUSED = {
    "a sweep": (SWEEP, "lr"),
    "scenes numbered by category": (CATEGORIES, "category"),
    "NaN": (
        table_of(
            "gain",
            lambda p, x, seed: np.nan if p == "b" and seed else 0.7,
            policy="ab",
            scene=6,
            seed=3,
        ),
        "failed",
    ),
    "infinity": (
        table_of(
            "chamfer", lambda p, x: np.inf if p == "b" and x > 2 else 0.1, policy="ab", scene=6
        ),
        "failed",
    ),
    "runs that diverge": (
        table_of(
            "return",
            lambda p, x, t: np.nan if p == "b" and t > 17 else 9,
            policy="ab",
            seed=3,
            step=20,
        ),
        "failed",
    ),
    "a dead run": (DEAD, "failed"),
}
SUCCESSES = table_of("success", lambda p, x: int(p == "a" or x < 6), policy="ab", scene=10)
MODELS = table_of(
    "coverage",
    lambda p, scene, seed: 0.42 + 0.06 * seed + scene / 300 + 0.017 * (p == "b"),
    0.005,
    policy="ab",
    scene=30,
    seed=3,
)
TWO_UNITS = table_of("found", lambda p, x: 7 + 2 * x - (p == "b"), policy="ab", scene=2)
# The marks of a and then b, and their means.
JUDGED = {
    "another name for the task": (
        table_of(
            "return",
            lambda p, env, seed, t: (
                None if t > 2 + env else seed + [[400, 100], [10, 120]][p == "b"][env]
            ),
            policy="ab",
            env=2,
            seed=3,
            step=[1, 2, 3],
        ),
        "*..*",
        [401, 101, 11, 121],
    ),
    "another name for the step": (
        table_of(
            "AverageEpRet",
            lambda p, seed, t: seed - 1 + {"a": [50, 55, 58, 60], "b": [0, 5, 30, 95]}[p][t],
            policy="ab",
            seed=3,
            TotalEnvInteracts=4,
        ),
        ".*",
        [60, 95],
    ),
    "missing scenes": (
        table_of(
            "coverage",
            lambda p, x: (None if x < 6 else 0.6) if p == "a" else (0.2 if x < 6 else 0.65),
            0.002,
            policy="ab",
            scene=12,
        ),
        ".*",
        [0.6, 0.65],
    ),
    "a missing task": (
        table_of(
            "return",
            lambda p, task, seed: None if task and p == "b" else 400 - 500 * task + seed,
            policy="ab",
            task=2,
            seed=4,
        ),
        "**",
        [401.5, 401.5],
    ),
    "tasks and scenes": (
        table_of(
            "coverage",
            lambda p, task, *_: {"a": [0.8, 0.2], "b": [0.75, None]}[p][task],
            0.002,
            policy="ab",
            task=2,
            scene=10,
            seed=3,
        ),
        "*.",
        [0.8, 0.75],
    ),
    "scales": (
        table_of(
            "return",
            lambda p, task, seed: {"a": [10_000, 10], "b": [8_000, 20]}[p][task > 0] + seed / 10,
            policy="ab",
            task=10,
            seed=3,
        ),
        "*" + "." * 10 + "*" * 9,
        [10_000.1, *[10.1] * 9, 8_000.1, *[20.1] * 9],
    ),
    "unequal rollouts": (rollouts(), "~*", [0.6, 0.65]),
    "steps within scenes": (
        table_of(
            "gain",
            lambda p, x, t: 0.6 if p == "a" else t / 10,
            0.002,
            policy="ab",
            scene=12,
            step=10,
        ),
        ".*",
        [0.6, 0.9],
    ),
    "budgets": (
        table_of(
            "return",
            lambda p, seed, t: t if p == "b" else 2 * t if t <= 5 else None,
            0.002,
            policy="ab",
            seed=5,
            step=21,
        ),
        "*.",
        [10, 5],
    ),
    "a direction": (
        table_of(
            "chamfer_distance",
            lambda p, x: 0.05 if p == "a" else 0.01,
            0.001,
            policy="ab",
            scene=12,
        ),
        ".*",
        [0.05, 0.01],
    ),
    "trained models": (MODELS, "~*", [0.528, 0.545]),
    "seeds with other labels": (
        table_of(
            "return",
            lambda p, seed: {("a", False): 100, ("b", True): 10}.get((p, seed > 9)),
            0.002,
            policy="ab",
            seed=20,
        ),
        "*.",
        [100, 10],
    ),
    "successes": (SUCCESSES, "*~", [1, 0.6]),
    "percent": (SUCCESSES.eval("success = 100 * success"), "*~", [100, 60]),
    "two units": (TWO_UNITS, "*~", [8, 7]),
}


def saved(table):
    table.to_csv("a.csv", index=False)
    return "a.csv", "--score", table.columns[-1]


def marks(frame):
    return "".join(np.select([frame.best, frame.tied], ["*", "~"], "."))


@pytest.mark.parametrize(("table", "word"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_be_right_is_refused_everywhere(run, table, word):
    score = table.columns[-1]
    for function in policy_table, compare_policies, lambda *x: write_report(*x, "out"):
        with raises(ValueError, word):
            function(table, score)
    for command in ["table"], ["compare"], ["aggregate"], ["report", "--out", "out"]:
        error = run(command[0], *saved(table), *command[1:], status=2).err
        assert word in error and "`" not in error
    assert not Path("out").exists()


@pytest.mark.parametrize(("table", "expected", "means"), JUDGED.values(), ids=JUDGED)
def test_the_plain_command_is_right(run, table, expected, means):
    shown = read_csv(run("table", *saved(table), "--format", "csv").out)
    for frame in shown, policy_table(table, table.columns[-1]).frame:
        assert marks(frame) == expected
        assert frame["mean"].tolist() == pytest.approx(means, abs=0.005)


def test_the_remedies_work(run):
    out = run("table", *saved(SWEEP), "--policy", "policy", "lr", "--format", "csv").out
    assert read_csv(out).query("best")[["policy", "mean"]].to_numpy().tolist() == [
        ["ppo, lr=0.001", 91.5]
    ]
    assert "12 scenes" in run("table", *saved(CATEGORIES), "--scene", "category", "scene").out


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (MODELS, {"difference": -0.017, "low": -0.153, "high": 0.119}),
        (SUCCESSES, {"difference": 0.4, "low": -0.02, "high": 0.686}),
        (TWO_UNITS, {"difference": 1, "p_value": 0.5}),
    ],
)
def test_differences(run, table, expected):
    out = run("compare", *saved(table), "--baseline", "b", "--format", "json").out
    (row,) = json.loads(out)["differences"]
    assert {key: row[key] for key in expected} == pytest.approx(expected, abs=0.004)


@pytest.mark.parametrize(
    ("table", "options", "expected"),
    [
        (
            table_of("gain", lambda p, x, t: 1 - np.exp(-t / 4), policy="a", scene=2, step=101),
            {},
            1 - np.exp(-np.arange(101) / 4),
        ),
        (
            table_of(
                "gain",
                lambda p, x, t: [0.9, 0.1 if t < 5 else None][x],
                policy="a",
                scene=2,
                step=10,
            ),
            {},
            [0.5] * 10,
        ),
        (
            table_of(
                "gain", lambda p, x, t: round(10 * t), policy="a", seed=2, step=np.arange(1, 8) / 10
            ),
            {"steps": 7},
            range(1, 8),
        ),
        (
            table_of("gain", lambda p, x, t: [1, 2, 30][x] * t, policy="a", seed=3, step=[1, 2]),
            {"statistic": "median"},
            [2, 4],
        ),
        (DEAD, {}, [0, 0]),
    ],
)
def test_curves(run, table, options, expected):
    options = {**options, "resamples": 20}
    flags = [part for name, value in options.items() for part in (f"--{name}", str(value))]
    shown = json.loads(run("curves", *saved(table), *flags, "--format", "json").out)["curves"]
    assert [row["value"] for row in shown] == pytest.approx(list(expected))
    frame = learning_curves(table, table.columns[-1], **options)
    assert frame.value.tolist() == pytest.approx(list(expected))


@settings(max_examples=5, suppress_health_check=list(HealthCheck))
@given(
    st.integers(0, 999),
    st.sets(st.sampled_from(["task", "scene", "seed", "step"]), min_size=1),
    st.sampled_from(["gain", "error", "success"]),
    st.sampled_from([{}, {"confidence": 0.8}, {"interval": "t"}]),
)
def test_function_command_and_report_agree(run, seed, roles, score, options):
    rng = np.random.default_rng(seed)
    sizes = {role: 2 + (role != "task") for role in sorted(roles)}
    table = table_of(score, lambda p, *_: rng.uniform(0, 0.7) + 0.1 * p, policy=3, **sizes)
    if score == "success":
        table[score] = 1.0 * (table[score] > 0.5)
    if "step" not in roles:
        table.loc[rng.integers(len(table)), score] = np.nan
    options = {**options, "failed": "drop"}
    flags = [
        *saved(table),
        *(x for name, value in options.items() for x in (f"--{name}", str(value))),
    ]
    with unchecked(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cells = policy_table(table, score, **options).frame
        comparison = compare_policies(table, score, baseline=0, **options)
        write_report(table, score, f"{seed}", baseline=0, resamples=20, **options)

    def numbers(frame, columns):
        return pd.DataFrame(frame)[columns].to_numpy(float)

    columns = ["mean", "low", "high", "best", "tied"]
    command = json.loads(run("table", *flags, "--format", "json").out)["table"]
    for other in command, pd.read_csv(f"{seed}/policies.csv"):
        np.testing.assert_allclose(numbers(other, columns), numbers(cells, columns), 1e-12, 1e-15)
    overall = cells[cells.task.isna()] if "task" in cells else cells
    np.testing.assert_array_equal(overall[columns[:3]], comparison.summary[columns[:3]])

    columns = ["difference", "low", "high", "p_value", "p_adjusted", "units"]
    gaps = numbers(comparison.differences, columns)
    command = json.loads(run("compare", *flags, "--baseline", "0", "--format", "json").out)
    for other in command["differences"], pd.read_csv(f"{seed}/differences-{score}.csv"):
        np.testing.assert_allclose(numbers(other, columns), gaps, 1e-12, 1e-15)
    for _, low, high, p, *_ in gaps[~np.isnan(gaps[:, 1])]:
        assert (p < 1 - options.get("confidence", 0.95)) == (low > 0 or high < 0)
