"""The bootstrap against rliable, its memory, resolving a study, a report, and large files.

Run `python -m benchmarks.compare`. The first run installs rliable in `.venv-rliable`, because it
cannot be imported beside pandas 3.
"""

import json
import os
import subprocess
import sys
import tempfile
import tracemalloc
import venv
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import best_times, duration, print_table
from rri_metrics.compare import aggregate_scores, learning_curves, write_report
from rri_metrics.compare._study.compared import compared
from rri_metrics.compare._study.study import resolve

ROOT = Path(__file__).parent.parent
ONE_THREAD = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
RUNS, TASKS, RESAMPLES = 10, 26, 10_000
CURVE_RUNS, POINTS = 5, 20

# Answers each line of scores with their estimates, so that its start is not timed.
RLIABLE = f"""
import json, sys
import numpy as np
from rliable import library, metrics as m
from scipy.stats import trim_mean

def four(x):
    each = m.aggregate_mean, m.aggregate_median, m.aggregate_iqm, m.aggregate_optimality_gap
    return np.array([f(x) for f in each])

def curve(x):
    return trim_mean(x.reshape(-1, x.shape[-1]), 0.25, axis=0)

np.random.seed(0)
for line in sys.stdin:
    scores = np.array(json.loads(line))
    values, ends = library.get_interval_estimates(
        dict(a=scores), four if scores.ndim == 2 else curve, reps={RESAMPLES}
    )
    print(json.dumps(np.column_stack([values["a"], *ends["a"]]).tolist()), flush=True)
"""
# The command line with at most `sys.argv[1]` bytes of memory, and the most that it held.
CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (int(sys.argv[1]),) * 2)
from benchmarks.measure import peak_megabytes
from rri_metrics.cli import main
assert main(sys.argv[2:]) == 0
print(peak_megabytes())
"""


def rliable_python() -> Path:
    folder = ROOT / ".venv-rliable"
    python = folder / "bin" / "python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    requirements = ROOT / "benchmarks" / "requirements-rliable.txt"
    pip = [str(python), "-m", "pip", "--disable-pip-version-check"]
    subprocess.run([*pip, "install", "--quiet", "-r", str(requirements)], check=True)
    return python


def tidy(scores: np.ndarray, names: list[str]) -> pd.DataFrame:
    """One row per entry, labelled by its index along each axis."""
    labels = np.indices(scores.shape, dtype=np.int32).reshape(scores.ndim, -1)
    return pd.DataFrame({**dict(zip(names, labels, strict=True)), "score": scores.ravel()})


def suite(runs: int, tasks: int) -> tuple[np.ndarray, pd.DataFrame]:
    scores = np.random.default_rng(0).lognormal(np.linspace(-2, 1, tasks), 0.5, (runs, tasks))
    return scores, tidy(scores[None], ["policy", "seed", "task"])


def against_rliable() -> Iterator[list[str]]:
    scores, table = suite(RUNS, TASKS)
    curves = suite(CURVE_RUNS, TASKS)[0][..., None] * np.linspace(0.1, 1, POINTS)
    curves += np.random.default_rng(1).normal(0, 0.05, curves.shape)
    logged = tidy(curves[None], ["policy", "seed", "task", "step"])
    with subprocess.Popen(
        [rliable_python(), "-c", RLIABLE],
        env=ONE_THREAD,
        text=True,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as peer:
        yield [
            f"four aggregates of {RUNS} runs x {TASKS} tasks",
            *race(peer, scores, partial(aggregate_scores, table, "score", resamples=RESAMPLES)),
        ]
        yield [
            f"an IQM curve of {POINTS} points, {CURVE_RUNS} runs x {TASKS} tasks",
            *race(peer, curves, partial(learning_curves, logged, "score", resamples=RESAMPLES)),
        ]


def race(
    peer: "subprocess.Popen[str]", scores: np.ndarray, estimate: Callable[..., pd.DataFrame]
) -> list[str]:
    """The default is timed, and rliable's own bootstrap is checked against it."""
    results = {}

    def theirs() -> None:
        assert peer.stdin and peer.stdout
        print(json.dumps(scores.tolist()), file=peer.stdin, flush=True)
        results["theirs"] = np.array(json.loads(peer.stdout.readline()))

    slow, fast = best_times(theirs, estimate, rounds=4)
    ours = estimate(bootstrap="stratified")[["value", "low", "high"]].to_numpy()
    errors = abs(ours - results["theirs"])
    widths = np.diff(results["theirs"][:, 1:])
    return [
        duration(slow),
        duration(fast),
        f"{slow / fast:.1f}x",
        f"{errors[:, 0].max():.0e}",
        f"{(errors[:, 1:] / widths).max():.1%} of the width",
    ]


def bootstrap_memory() -> Iterator[list[str]]:
    for runs, tasks, resamples in (10, 26, 10**4), (100, 260, 10**4), (5, 4, 10**6):
        table = suite(runs, tasks)[1]
        tracemalloc.start()
        aggregate_scores(table, "score", resamples=resamples)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield [f"{runs} x {tasks}", f"{resamples:,}", f"{peak / 1e6:.0f} MB"]


def resolving() -> Iterator[list[str]]:
    """From a table to each policy's final scores on the shared units."""
    generator = np.random.default_rng(0)
    shapes = {
        "scenes x seeds": {"policy": 10, "scene": 1_000, "seed": 100},
        "scenes x rollouts": {"policy": 10, "scene": 1_000, "rollout": 100},
        "tasks x seeds x steps": {"policy": 4, "task": 25, "seed": 10, "step": 1_000},
        "scenes x rollouts x views": {"policy": 4, "scene": 1_000, "rollout": 10, "step": 25},
    }
    for name, shape in shapes.items():
        table = tidy(generator.random(list(shape.values())), list(shape))
        labels = [column for column in shape if column != "step"]
        for kind, own in ("numbers", table), ("text", table.astype(dict.fromkeys(labels, str))):
            peer, ours = best_times(
                lambda own=own, labels=labels: own.groupby(labels)["score"].mean(),
                partial(final_samples, own),
            )
            yield [name, kind, duration(peer), duration(ours), f"{ours / peer:.1f}"]


def final_samples(table: pd.DataFrame) -> object:
    study = resolve(table, "score", {})
    return compared(study, study.scores[0]).samples


def whole_report() -> Iterator[list[str]]:
    """Rising curves whose episodes end at their own steps, so the runs share no grid."""
    shape = {"policy": 2, "task": 26, "seed": 5, "episode": 140}
    generator = np.random.default_rng(0)
    sizes = list(shape.values())
    steps = generator.integers(500, 1_500, sizes).cumsum(axis=-1)
    heights = generator.lognormal(0, 0.3, [*sizes[:-1], 1])
    scores = heights * steps / steps.max() + generator.normal(0, 0.1, sizes)
    table = tidy(scores, list(shape)).assign(step=steps.ravel())
    with tempfile.TemporaryDirectory() as folder:
        # With a common scale, the page has every section.
        write = partial(write_report, table, "score", folder, baseline=0, same_scale=True)
        (seconds,) = best_times(write, rounds=2)
        page = Path(folder, "index.html").stat().st_size
    yield [" x ".join(map(str, sizes)), duration(seconds), f"{page / 1e6:.1f} MB"]


def large_files(rows: int, cap: int) -> Iterator[list[str]]:
    scores = np.random.default_rng(0).normal(size=(10, 1_000, rows // 10_000))
    table = tidy(scores, ["policy", "scene", "seed"])
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"scores.{ending}") for ending in ("csv", "jsonl", "parquet")]
        table.to_csv(paths[0], index=False)
        for _, piece in table.groupby("policy"):
            piece.to_json(paths[1], orient="records", lines=True, mode="a")
        table.to_parquet(paths[2])
        for path in paths:
            yield capped_command(path, cap)


def capped_command(path: Path, cap: int) -> list[str]:
    command = [sys.executable, "-c", CAPPED, str(cap), "compare", str(path)]
    command += ["--score", "score", "--baseline", "0"]
    output: list[bytes] = []
    (seconds,) = best_times(
        lambda: output.append(subprocess.check_output(command, cwd=ROOT, env=ONE_THREAD)), rounds=1
    )
    size, peak = path.stat().st_size / 1e6, float(output[0].split()[-1])
    return [path.suffix, f"{size:.0f} MB", duration(seconds), f"{peak:.0f} MB"]


def main(rows: int = 10**6, cap: int = 2 * 10**9) -> None:
    warnings.simplefilter("ignore", UserWarning)
    print_table(
        f"The default bootstrap with {RESAMPLES:,} resamples",
        [
            "result",
            "rliable",
            "rri_metrics",
            "speed-up",
            "values differ by",
            "stratified ends differ by",
        ],
        against_rliable(),
    )
    print_table(
        "Memory that aggregate_scores allocates",
        ["runs x tasks", "resamples", "peak"],
        bootstrap_memory(),
    )
    print_table(
        "Resolving a study of a million rows",
        ["rows", "labels", "pandas groupby", "rri_metrics", "times as long"],
        resolving(),
    )
    print_table(
        "A whole report, with its figures and files",
        ["policies x tasks x seeds x episodes", "time", "page"],
        whole_report(),
    )
    print_table(
        f"rri-metrics compare on {rows:,} rows, with memory capped at {cap / 1e9:g} GB",
        ["format", "file", "time", "peak memory"],
        large_files(rows, cap),
    )


if __name__ == "__main__":
    main()
