"""How often each nominal 95% interval holds the truth, by seeded simulation.

Run `python -m benchmarks.coverage`. It calls the interval functions behind the public ones, which
spares building a DataFrame for each of its many thousand experiments.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import starmap
from typing import NamedTuple

import numpy as np

from benchmarks.measure import print_table
from rri_metrics.compare._bootstrap import (
    BOOTSTRAPS,
    Runs,
    aggregates,
    bootstrap,
    improvement,
    profile,
)
from rri_metrics.compare._student import fieller_interval, t_interval, welch, wilson_interval

SIZES = (3, 5, 10, 20, 50)
TASKS = 10
RESAMPLES = 1_000
# Each maps a standard normal draw, shifted by the effects of policy and task, to a score.
SHAPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "normal": lambda z: 0.5 + 0.5 * z,
    "skewed": lambda z: 0.5 * np.exp(z),
    "bounded": lambda z: 1 / (1 + np.exp(-2 - 2 * z)),
    "0 or 1": lambda z: (z > -0.5).astype(float),
}
# Each draws so many scores between 0 and 1.
BOUNDED: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "rate of 0.5": lambda rng, n: 1.0 * (rng.random(n) < 0.5),
    "rate of 0.8": lambda rng, n: 1.0 * (rng.random(n) < 0.8),
    "rate of 0.95": lambda rng, n: 1.0 * (rng.random(n) < 0.95),
    "Beta(5, 0.5)": lambda rng, n: rng.beta(5, 0.5, n),
    "0.88 to 0.92, but 0 in a tenth": lambda rng, n: (
        rng.uniform(0.88, 0.92, n) * (rng.random(n) > 0.1)
    ),
}
OVER_UNITS = ("mean", "difference", "recovered fraction", "unpaired difference")
OVER_RUNS = ("mean", "median", "IQM", "optimality gap", "improvement", "profile")

Shape = Callable[[np.ndarray], np.ndarray]


class Design(NamedTuple):
    """Runs on tasks of unequal difficulty."""

    tasks: int = TASKS
    shared: float = 0  # The share of a score's variance that its seed has in all tasks.
    uneven: bool = False  # One task's runs vary ten times as much as the others'.

    def __str__(self) -> str:
        kind = (
            f", seeds explain {self.shared:.0%}" * bool(self.shared) + ", one noisy" * self.uneven
        )
        return f"{self.tasks} task{'s' * (self.tasks > 1)}{kind}"


FEW_RUNS = [
    (Design(), 3, "normal"),
    (Design(), 3, "bounded"),
    (Design(), 3, "skewed"),
    (Design(), 3, "0 or 1"),
    (Design(), 2, "normal"),
    (Design(), 5, "normal"),
    (Design(), 5, "skewed"),
    (Design(26, uneven=True), 5, "normal"),
    (Design(1), 3, "normal"),
    (Design(1), 5, "normal"),
    (Design(1), 5, "skewed"),
    (Design(1), 5, "0 or 1"),
    (Design(20, shared=0.1), 5, "normal"),
    (Design(20, shared=0.5), 5, "normal"),
    (Design(20, shared=0.1), 10, "normal"),
    (Design(20, shared=0.5), 10, "normal"),
    (Design(20, shared=0.5), 5, "skewed"),
]


def covers(truth: np.ndarray, estimates: np.ndarray) -> np.ndarray:
    """Whether each row of value, low and high holds its truth, give or take rounding."""
    held: np.ndarray = (estimates[:, 1] - 1e-9 <= truth) & (truth <= estimates[:, 2] + 1e-9)
    return held


def over_units(shape: Shape, trials: int) -> np.ndarray:
    """Baseline, policy and oracle share most of their variance, as on common scenes.

    The unpaired rival has units of its own, which vary less.
    """
    generator, rivals = np.random.default_rng(0), np.random.default_rng(1)

    def intervals(units: int) -> np.ndarray:
        scenes, noise = generator.normal(size=units), generator.normal(size=(3, units))
        baseline, policy, oracle = shape(0.8 * scenes + 0.6 * noise + [[-0.5], [0], [1]])
        return np.array(
            [
                t_interval(policy, 0.95),
                t_interval(policy - baseline, 0.95),
                fieller_interval(policy - baseline, oracle - baseline, 0.95),
                welch(policy, shape(rivals.normal(-0.5, 0.5, units)), 0.95)[:3],
            ]
        )

    truth = intervals(2_000_000)[:, 0]
    held = [[covers(truth, intervals(units)) for _ in range(trials)] for units in SIZES]
    return np.transpose(np.mean(held, axis=1))


def within_bounds(trials: int) -> Iterator[list[str]]:
    for name, draw in BOUNDED.items():
        generator = np.random.default_rng(0)
        truth, cells = draw(generator, 2_000_000).mean(), []
        for units in SIZES:
            samples = [draw(generator, units) for _ in range(trials)]
            plain = np.array([t_interval(sample, 0.95) for sample in samples])
            bounded = np.array([wilson_interval(sample, (0, 1), 0.95) for sample in samples])
            cells.append(percent(covers(truth, plain).mean(), covers(truth, bounded).mean()))
        yield [name, *cells]


def experiment(
    generator: np.random.Generator,
    shape: Shape,
    design: Design,
    runs: int,
    kind: str = "stratified",
    resamples: int = RESAMPLES,
) -> np.ndarray:
    """The value, low and high of each of `OVER_RUNS`. The profile is taken at 0.5."""
    tasks, labels = np.indices((design.tasks, runs)).reshape(2, -1)
    effects = np.linspace(-1, 1, design.tasks)[tasks] * (design.tasks > 1)

    def sample(shift: float) -> Runs:
        noise = generator.normal(size=len(tasks))
        if design.shared:
            seeds = generator.normal(size=runs)[labels]
            noise = design.shared**0.5 * seeds + (1 - design.shared) ** 0.5 * noise
        noise[:runs] *= 10 if design.uneven else 1
        return Runs(shape(effects + shift + noise), tasks, labels if kind == "shared" else None)

    policy, baseline = sample(0), sample(-0.5)
    seed = int(generator.integers(2**32))
    estimate = partial(bootstrap, resamples=resamples, seed=seed, rescale=kind != "stratified")
    return np.concatenate(
        [
            estimate(aggregates, [[policy]]),
            estimate(improvement, [[policy, baseline]]),
            estimate(partial(profile, thresholds=np.array([0.5])), [[policy]]),
        ]
    )


def over_runs(shape: Shape, trials: int) -> np.ndarray:
    simulate = partial(experiment, np.random.default_rng(0), shape, Design())
    truth = simulate(200_000, resamples=1)[:, 0]
    held = [[covers(truth, simulate(runs)) for _ in range(trials)] for runs in SIZES]
    return np.transpose(np.mean(held, axis=1))


def few_runs(
    design: Design, runs: int, shape: Shape, trials: int, kinds: Sequence[str] = BOOTSTRAPS
) -> np.ndarray:
    """A row for each of `OVER_RUNS`, and a column for each kind of bootstrap."""
    simulate = partial(experiment, np.random.default_rng(0), shape, design)
    truth = simulate(400_000 // design.tasks, resamples=1)[:, 0]
    held = [[covers(truth, simulate(runs, kind)) for _ in range(trials)] for kind in kinds]
    return np.transpose(np.mean(held, axis=1))


def percent(*shares: float) -> str:
    return " / ".join(f"{100 * share:.0f}" for share in shares)


def rows(
    names: tuple[str, ...], simulate: Callable[[Shape, int], np.ndarray], trials: int
) -> Iterator[list[str]]:
    coverage = {kind: simulate(shape, trials) for kind, shape in SHAPES.items()}
    for index, name in enumerate(names):
        for kind in SHAPES:
            yield [name, kind, *map(percent, coverage[kind][index])]


def main(trials: int) -> None:
    print_table(
        f"Coverage in percent over units, {10 * trials:,} experiments a cell",
        ["interval", "scores", *(f"{size} units" for size in SIZES)],
        rows(OVER_UNITS, over_units, 10 * trials),
    )
    print_table(
        f"Coverage in percent without / with bounds, {10 * trials:,} experiments a cell",
        ["scores", *(f"{size} units" for size in SIZES)],
        within_bounds(10 * trials),
    )
    print_table(
        f"Coverage in percent, {' / '.join(BOOTSTRAPS)}, {trials:,} experiments a cell",
        ["design", "runs", "scores", *OVER_RUNS],
        (
            [design, runs, kind, *starmap(percent, few_runs(design, runs, SHAPES[kind], trials))]
            for design, runs, kind in FEW_RUNS
        ),
    )
    print_table(
        f"Coverage in percent over runs of {TASKS} tasks, {trials:,} experiments a cell",
        ["interval", "scores", *(f"{size} runs" for size in SIZES)],
        rows(OVER_RUNS, over_runs, trials),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100, help="the manual's tables use 1000")
    main(parser.parse_args().trials)
