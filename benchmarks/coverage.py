"""How often each nominal 95% interval holds the truth, by seeded simulation.

Run `python -m benchmarks.coverage`. It calls the statistics behind the public functions, which
spares building a DataFrame for each of its many thousand experiments.
"""

import argparse
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product

import numpy as np
from scipy import stats

from benchmarks.measure import print_table
from rri_metrics.compare._stats.bootstrap import Resampling, bootstrap, bootstrap_groups
from rri_metrics.compare._stats.fraction import recovered
from rri_metrics.compare._stats.means import Estimate, Method, contrast, estimate
from rri_metrics.compare._stats.ranking import rank
from rri_metrics.compare._stats.sample import Sample
from rri_metrics.compare._stats.statistics import aggregates, improvement

RESAMPLES = 1_000
RATE = (0.0, 1.0)
Generator = np.random.Generator
Shape = Callable[[np.ndarray], np.ndarray]


def normal(z: np.ndarray) -> np.ndarray:
    return z


def grid(scores: np.ndarray, *, scenes: bool) -> Sample:
    """From a row for each scene or task, and a column for each seed."""
    scores = scores.reshape(len(scores), -1)
    groups, seeds = np.indices(scores.shape).reshape(2, -1)
    return Sample(scores.ravel().astype(float), groups, seeds, scenes)


def holds(truth: float, found: Estimate) -> bool:
    """Where there is no interval, only the very value counts."""
    if math.isnan(found.low):
        return abs(found.value - truth) < 1e-9
    return found.low - 1e-9 <= truth <= found.high + 1e-9


def method(textbook: bool, bounds: tuple[float, float] | None = None) -> Method:
    return Method(textbook=textbook) if textbook or bounds is None else Method(bounds=bounds)


def trained_policies(
    rng: Generator, policies: int, scenes: int, seeds: int, seed_spread: float
) -> np.ndarray:
    """Equal policies. Scenes and single runs have a spread of 1, and a policy's liking of 0.5."""
    ease, liking = rng.normal(size=(scenes, 1)), rng.normal(0, 0.5, (policies, scenes, 1))
    luck = rng.normal(0, seed_spread, (policies, 1, seeds))
    return ease + liking + luck + rng.normal(size=(policies, scenes, seeds))


def scenes_by_seeds(
    scenes: int, seeds: int, seed_spread: float, *, trials: int, textbook: bool
) -> tuple[float, float]:
    """The coverage and mean width of a paired difference."""
    rng, found = np.random.default_rng(0), []
    for _ in range(trials):
        pair = [grid(x, scenes=True) for x in trained_policies(rng, 2, scenes, seeds, seed_spread)]
        found.append(contrast(*pair, method(textbook), paired=True))
    return np.mean([holds(0, x) for x in found]), np.mean([x.high - x.low for x in found])


def tasks_by_runs(
    tasks: int, runs: int, shared: float, *, trials: int, textbook: bool, shape: Shape = normal
) -> np.ndarray:
    """The coverage of the mean, IQM and median. `shared` is the seeds' share of the variance."""
    rng, levels = np.random.default_rng(0), np.linspace(-1, 1, tasks)[:, None]
    quantiles = shape(levels + stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000))
    truth = quantiles.mean(), stats.trim_mean(quantiles.ravel(), 0.25), np.median(quantiles.mean(1))
    prepare, held = partial(aggregates, names=["mean", "iqm", "median"]), []
    for trial in range(trials):
        z = shared**0.5 * rng.normal(size=runs) + (1 - shared) ** 0.5 * rng.normal(
            size=(tasks, runs)
        )
        how = Resampling("stratified" if textbook else "auto", RESAMPLES, trial, 0.05)
        _, low, high = bootstrap(prepare, [grid(shape(levels + z), scenes=False)], how).estimates.T
        held.append((low <= truth) & (truth <= high))
    return np.mean(held, axis=0)


def chance_of_improvement(runs: int, seed_spread: float, *, trials: int, textbook: bool) -> float:
    rng, held = np.random.default_rng(0), []
    for trial in range(trials):
        scores = rng.normal(size=(2, 10, runs)) + rng.normal(0, seed_spread, (2, 1, runs))
        how = Resampling("stratified" if textbook else "auto", RESAMPLES, trial, 0.05)
        (found,) = bootstrap(improvement, [grid(x, scenes=False) for x in scores], how).estimates
        held.append(holds(0.5, Estimate(*found)))
    return float(np.mean(held))


def band_over_scenes(scenes: int, seed_spread: float, *, trials: int, textbook: bool) -> float:
    rng, held = np.random.default_rng(0), []
    for trial in range(trials):
        sample = grid(trained_policies(rng, 1, scenes, 3, seed_spread)[0], scenes=True)
        how = Resampling("stratified" if textbook else "auto", RESAMPLES, trial, 0.05)
        held.append(holds(0, Estimate(*bootstrap_groups("iqm", sample, how).estimates[0])))
    return float(np.mean(held))


def fraction(scenes: int, seed_spread: float, *, trials: int, textbook: bool) -> float:
    rng, held = np.random.default_rng(0), []
    for _ in range(trials):
        scores = trained_policies(rng, 3, scenes, 3, seed_spread) + np.reshape([2, 0, 4], (3, 1, 1))
        held.append(
            holds(0.5, recovered(*(grid(x, scenes=True) for x in scores), method(textbook)))
        )
    return float(np.mean(held))


def paired_successes(units: int, *, textbook: bool) -> float:
    """The exact coverage at the worst of many chances of a win and of a loss."""
    outcomes = [(w, x, units - w - x) for w in range(units + 1) for x in range(units + 1 - w)]
    found = [
        contrast(
            *(grid(np.repeat(scores, counts), scenes=True) for scores in ([1, 0, 1], [0, 1, 1])),
            method(textbook, RATE),
            paired=True,
        )
        for counts in outcomes
    ]
    return min(
        stats.multinomial.pmf(outcomes, units, [win, loss, 1 - win - loss])
        @ [holds(win - loss, x) for x in found]
        for win, loss in product([0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6], [0.02, 0.05, 0.1, 0.2, 0.3])
    )


def mean_of(
    draw: Callable[[Generator, int], np.ndarray],
    units: int,
    bounds: tuple[float, float] | None = None,
    *,
    trials: int,
    textbook: bool,
) -> float:
    rng = np.random.default_rng(0)
    truth, how = draw(rng, 2_000_000).mean(), method(textbook, bounds)
    samples = (grid(draw(rng, units), scenes=True) for _ in range(trials))
    return float(np.mean([holds(truth, estimate(sample, how)) for sample in samples]))


def log_normal(rng: Generator, units: int) -> np.ndarray:
    return rng.lognormal(size=units)


def rare_failures(rng: Generator, units: int) -> np.ndarray:
    return rng.uniform(0.88, 0.92, units) * (rng.random(units) > 0.1)


def none_marked(units: int, *, trials: int, textbook: bool) -> float:
    """How often none of ten equal policies is marked as worse than the best."""
    rng, clean = np.random.default_rng(0), []
    for _ in range(trials):
        samples = [grid(x, scenes=True) for x in trained_policies(rng, 10, units, 1, 0)]
        ranking = rank(dict(enumerate(samples)), method(textbook), 1, paired=True)
        clean.append(len(ranking.best | ranking.tied) == 10)
    return float(np.mean(clean))


def row(
    name: str, coverage: Callable[..., object], cases: Iterable[tuple[object, ...]]
) -> list[str]:
    """The lowest and highest coverage of the cases, for textbook intervals and for the default."""
    cases, cells = list(cases), [name]
    for textbook in True, False:
        shares = 100 * np.ravel([coverage(*case, textbook=textbook) for case in cases])
        cells.append(" to ".join(dict.fromkeys(f"{x:.1f}" for x in (shares.min(), shares.max()))))
    return cells


def promised(trials: int) -> Iterator[list[str]]:
    many = 4 * trials

    def difference(*case: float, textbook: bool) -> float:
        return scenes_by_seeds(*case, trials=many, textbook=textbook)[0]

    def mean_and_iqm(tasks: int, runs: int, shared: float, *, textbook: bool) -> np.ndarray:
        count = many if runs == 3 else trials  # The lowest coverage is among these.
        return tasks_by_runs(tasks, runs, shared, trials=count, textbook=textbook)[:2]

    designs = list(product([10, 30, 100], [3, 5]))
    seeded = [(*design, spread) for design in designs for spread in (0.3, 1)]
    yield row("difference, 10 to 100 scenes x 3 or 5 trained seeds", difference, seeded)
    plain = row("the same without a seed effect", difference, [(*x, 0) for x in designs])
    widths = [
        [scenes_by_seeds(*x, 0, trials=trials, textbook=textbook)[1] for x in designs]
        for textbook in (False, True)
    ]
    ratios = np.divide(*widths)
    yield [*plain[:2], f"{plain[2]}, {ratios.min():.2f} to {ratios.max():.2f} times as wide"]
    suites = product([10, 26], [3, 5, 10], [0, 0.1, 0.5])
    yield row("mean and IQM, 10 or 26 tasks x 3 to 10 runs, shared or not", mean_and_iqm, suites)
    for name, coverage, sizes, count in [
        (
            "probability of improvement, 10 tasks x 3 or 5 runs",
            chance_of_improvement,
            (3, 5),
            trials,
        ),
        ("IQM band, 10 or 30 scenes x 3 seeds", band_over_scenes, (10, 30), trials),
        ("recovered fraction, 10 or 30 scenes x 3 seeds", fraction, (10, 30), many),
    ]:
        yield row(name, partial(coverage, trials=count), product(sizes, [0, 0.5]))
    yield row("paired 0 or 1, 5 to 20 units, worst case", paired_successes, [(5,), (10,), (20,)])
    skewed = partial(mean_of, log_normal, trials=5 * many)
    yield row("log-normal mean, 10 and 20 units", skewed, [(10,), (20,)])
    yield row(
        "ten equal policies: none is marked worse", partial(none_marked, trials=many), [(20,)]
    )


def short(trials: int) -> Iterator[list[str]]:
    def of_skewed_runs(statistic: int, *, textbook: bool) -> float:
        return tasks_by_runs(10, 3, 0, trials=trials, textbook=textbook, shape=np.exp)[statistic]

    means = partial(mean_of, trials=10 * trials)
    yield row("log-normal mean, 3 and 5 units", means, [(log_normal, 3), (log_normal, 5)])
    for units in 5, 20:
        name = f"0.88 to 0.92, but 0 in a tenth, {units} units"
        yield row(name, means, [(rare_failures, units, RATE)])
    yield row("median of 10 tasks x 3 log-normal runs", of_skewed_runs, [(2,)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1_000, help="experiments for each bootstrap")
    trials = parser.parse_args().trials
    header = ["percent of experiments", "textbook", "default"]
    print_table("Where the default holds", header, promised(trials))
    print_table("Where it falls short", header, short(trials))


if __name__ == "__main__":
    main()
