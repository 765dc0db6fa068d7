"""`Grouped` beside a dict of stock metrics, and `BestOfK` beside pandas' `groupby`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy.special import gammaln
from torch import Tensor

from benchmarks.measure import best_times, duration, print_table
from benchmarks.rollouts import GAMMA, StockRolloutMetrics, make_batch
from rri_metrics import BestOfK, Grouped, SelectedRolloutMetrics

GROUPS, BATCHES = 20, 100
DRAWS = (1, 8)
Labelled = tuple[list[Tensor], Tensor]


def stock_by_group(data: Sequence[Labelled]) -> dict[str, float]:
    """At its fastest: integer labels, and no results over all rows."""
    metrics: dict[int, StockRolloutMetrics] = defaultdict(lambda: StockRolloutMetrics(GAMMA))
    for batch, groups in data:
        for group in groups.unique().tolist():
            own = groups == group
            metrics[group].update(*(x[own] for x in batch))
    results = {group: metric.compute() for group, metric in metrics.items()}
    return {f"{group}/{key}": x.item() for group, own in results.items() for key, x in own.items()}


def grouped(data: Sequence[tuple[list[Tensor], object]]) -> dict[str, float]:
    metric = Grouped(SelectedRolloutMetrics(GAMMA))
    for batch, groups in data:
        metric.update(*batch, groups=groups)
    return {key: value.item() for key, value in metric.compute().items()}


def grouped_rows() -> Iterator[list[str]]:
    data = [(make_batch(256, 32), torch.randint(GROUPS, (256,))) for _ in range(BATCHES)]
    named = [(batch, list(map(str, groups.tolist()))) for batch, groups in data]
    expected = stock_by_group(data)
    runs = {"an integer tensor": partial(grouped, data), "strings": partial(grouped, named)}
    for run in runs.values():
        result = run()
        torch.testing.assert_close(
            {key: result[key] for key in expected}, expected, rtol=1e-3, atol=0
        )
    stock, *own = best_times(partial(stock_by_group, data), *runs.values(), rounds=5)
    for title, ours in zip(runs, own, strict=True):
        yield [title, duration(stock / BATCHES), duration(ours / BATCHES), f"{stock / ours:.1f}x"]


def with_pandas(data: Sequence[tuple[Tensor, Sequence[object]]]) -> dict[str, float]:
    """The same formula without a Python call per group, and with a table of log factorials."""
    values, scenes = (np.concatenate(column) for column in zip(*data, strict=True))
    frame = pd.DataFrame({"scene": pd.factorize(scenes)[0], "value": values.astype(float)})
    frame = frame.sort_values("value", ignore_index=True)
    groups = frame.groupby("scene")["value"]
    lower, sizes = groups.cumcount().to_numpy(), groups.transform("size").to_numpy()
    counts, terms = np.arange(sizes.max() + 1), {}
    for k in DRAWS:
        ways = gammaln(counts + 1) - gammaln(k) - gammaln(np.maximum(counts - k + 2, 0))
        all_ways = gammaln(counts + 1) - gammaln(k + 1) - gammaln(np.maximum(counts - k + 1, 0))
        for name, beaten in {"best": lower, "worst": sizes - 1 - lower}.items():
            terms[f"{name}_of_{k}"] = np.exp(ways[beaten] - all_ways[sizes]) * frame["value"]
    result = pd.DataFrame(terms).groupby(frame["scene"]).sum().mean().to_dict()
    return result | {"uniform_rate": (groups.min() == groups.max()).mean()}


def best_of_k(data: Sequence[tuple[Tensor, Sequence[object]]]) -> dict[str, float]:
    metric = BestOfK(DRAWS)
    for values, scenes in data:
        metric.update(values, scenes)
    return {key: value.item() for key, value in metric.compute().items() if key != "groups"}


def best_of_k_rows(rollouts: int = 10**6, batch: int = 1000) -> Iterator[list[str]]:
    for size, kind in (16, "integers"), (10_000, "integers"), (16, "strings"):
        scenes = (torch.randperm(rollouts) // size).split(batch)
        if kind == "strings":
            names = np.array([f"scene {index}" for index in range(rollouts // size)], object)
            scenes = [names[own.numpy()] for own in scenes]
        data = list(zip(torch.rand(rollouts).split(batch), scenes, strict=True))
        torch.testing.assert_close(
            best_of_k(data), with_pandas(data), rtol=1e-6, atol=0, check_dtype=False
        )
        theirs, ours = best_times(partial(with_pandas, data), partial(best_of_k, data), rounds=3)
        yield [f"{size:,}", kind, duration(theirs), duration(ours), f"{theirs / ours:.1f}x"]


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    title = f"SelectedRolloutMetrics in {GROUPS} groups, per batch of 256 x 32"
    print_table(title, ["labels", "dict of stock metrics", "`Grouped`", "ratio"], grouped_rows())
    header = ["rollouts per group", "labels", "pandas", "`BestOfK`", "ratio"]
    print_table(f"A million rollouts in batches of 1,000, k = {DRAWS}", header, best_of_k_rows())


if __name__ == "__main__":
    main()
