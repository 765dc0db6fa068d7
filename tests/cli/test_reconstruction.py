import json
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def files(in_a_folder):
    Path("a.xyz").write_text("0 0 0.02\n")
    Path("b.xyz").write_text("0 0 0\n0 0 1\n")
    Path("long.xyz").write_text("0 0 0\n0 0 10\n")
    Path("none.xyz").write_text("x y z\n")
    for name, z in {"low.obj": 0, "high.obj": 1}.items():
        Path(name).write_text(f"v 0 0 {z}\nv 0.001 0 {z}\nv 0 0.001 {z}\nf 1 2 3\n")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("a.xyz b.xyz --protocol nice-slam", [0, 50, 50]),
        ("a.xyz b.xyz --protocol nice-slam --no-align", [2, 50, 50]),
        ("a.xyz b.xyz --protocol nice-slam --no-align --threshold 0.01", [2, 50, 0]),
        ("none.xyz low.obj --protocol nice-slam --samples 9", [None, None, 0]),
        ("none.xyz b.xyz --protocol tanks_and_temples --threshold 1", [0, 0, 0]),
        ("a.xyz b.xyz --protocol gennbv", [48.08, 0.02**2 + (0.02**2 + 0.98**2) / 2]),
        ("a.xyz b.xyz --protocol tanks_and_temples --threshold 0.1", [1, 0.5, 2 / 3]),
        ("a.xyz long.xyz --protocol dtu --seed 1", [0.02, 5, 2.51]),
        ("low.obj high.obj --protocol nice_slam --samples 50", [100, 100, 0]),
    ],
)
def test_worked_examples(run, flags, expected):
    (scores,) = json.loads(run("reconstruction", *flags.split(), "--format", "json").out)["scores"]
    assert list(scores.values()) == pytest.approx(expected)


def test_formats(run):
    command = [
        "reconstruction",
        "a.xyz",
        "b.xyz",
        "--protocol",
        "nice_slam",
        "--no-align",
        "--format",
    ]
    assert run(*command, "text").out.splitlines()[1:] == [
        "accuracy  completion  completion_ratio",
        "       2          50                50",
    ]
    assert run(*command, "csv").out == "accuracy,completion,completion_ratio\n2.0,50.0,50.0\n"
    assert r"completion\_ratio" in run(*command, "latex").out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("a.xyz b.xyz --protocol tanks_and_temples", "Expected --threshold"),
        ("a.xyz b.xyz --protocol gennbv --threshold 1", "Expected no --threshold"),
        ("a.xyz b.xyz --protocol gennbv --no-align", "Expected no --no-align"),
        ("a.xyz b.xyz --protocol dtu", "in millimetres"),
        ("a.xyz low.obj --protocol dtu", "low.obj is a mesh"),
        ("a.xyz none.ply --protocol dtu", "none.ply: No such file"),
    ],
)
def test_errors(run, flags, message):
    assert message in run("reconstruction", *flags.split(), status=2).err
