"""How often each nominal 95% interval holds the truth, by seeded simulation.

Run `python -m benchmarks.coverage`. It calls the interval functions behind the public ones, which
spares building a DataFrame for each of its many thousand experiments.
"""

import argparse
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.measure import print_table
from rri_metrics.compare._bootstrap import Runs, aggregates, bootstrap, improvement, profile
from rri_metrics.compare._student import fieller_interval, t_interval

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
OVER_UNITS = ("mean", "difference", "recovered fraction")
OVER_RUNS = ("mean", "median", "IQM", "optimality gap", "improvement", "profile")

Shape = Callable[[np.ndarray], np.ndarray]


def covers(truth: np.ndarray, estimates: np.ndarray) -> np.ndarray:
    """Whether each row of value, low and high holds its truth, give or take rounding."""
    held: np.ndarray = (estimates[:, 1] - 1e-9 <= truth) & (truth <= estimates[:, 2] + 1e-9)
    return held


def over_units(shape: Shape, trials: int) -> np.ndarray:
    """Baseline, policy and oracle share most of their variance, as on common scenes."""
    generator = np.random.default_rng(0)

    def experiment(units: int) -> np.ndarray:
        scenes, noise = generator.normal(size=units), generator.normal(size=(3, units))
        baseline, policy, oracle = shape(0.8 * scenes + 0.6 * noise + [[-0.5], [0], [1]])
        return np.array(
            [
                t_interval(policy, 0.95),
                t_interval(policy - baseline, 0.95),
                fieller_interval(policy - baseline, oracle - baseline, 0.95),
            ]
        )

    truth = experiment(2_000_000)[:, 0]
    held = [[covers(truth, experiment(units)) for _ in range(trials)] for units in SIZES]
    return np.transpose(np.mean(held, axis=1))


def over_runs(shape: Shape, trials: int) -> np.ndarray:
    """Tasks of unequal difficulty. The profile is taken at 0.5."""
    generator = np.random.default_rng(0)

    def experiment(runs: int, resamples: int) -> np.ndarray:
        tasks = np.arange(TASKS).repeat(runs)
        effects = np.linspace(-1, 1, TASKS)[tasks]
        policy, baseline = (
            Runs(shape(generator.normal(effects + shift)), tasks) for shift in (0, -0.5)
        )
        seed = int(generator.integers(2**32))
        return np.concatenate(
            [
                bootstrap(aggregates(policy), [policy], resamples, seed),
                bootstrap(improvement(policy, baseline), [policy, baseline], resamples, seed),
                bootstrap(profile(policy, np.array([0.5])), [policy], resamples, seed),
            ]
        )

    truth = experiment(200_000, 1)[:, 0]
    held = [[covers(truth, experiment(runs, RESAMPLES)) for _ in range(trials)] for runs in SIZES]
    return np.transpose(np.mean(held, axis=1))


def rows(
    names: tuple[str, ...], simulate: Callable[[Shape, int], np.ndarray], trials: int
) -> Iterator[list[str]]:
    coverage = {kind: simulate(shape, trials) for kind, shape in SHAPES.items()}
    for index, name in enumerate(names):
        for kind in SHAPES:
            yield [name, kind, *(f"{100 * share:.0f}" for share in coverage[kind][index])]


def main(trials: int = 200) -> None:
    print_table(
        f"Coverage in percent over units, {10 * trials:,} experiments a cell",
        ["interval", "scores", *(f"{size} units" for size in SIZES)],
        rows(OVER_UNITS, over_units, 10 * trials),
    )
    print_table(
        f"Coverage in percent over runs of {TASKS} tasks, {trials:,} experiments a cell",
        ["interval", "scores", *(f"{size} runs" for size in SIZES)],
        rows(OVER_RUNS, over_runs, trials),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200, help="the manual's tables use 1000")
    main(parser.parse_args().trials)
