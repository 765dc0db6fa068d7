"""Ten times the usual input of every Metric under a memory cap, and what a sync would carry."""

import multiprocessing
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torchmetrics import Metric

import rri_metrics as rm
from benchmarks.measure import duration, peak_megabytes, print_table

CAP = 2 * 10**9  # bytes of address space, beyond the imports and the input itself
RANKS = 1024


def names(count: int, samples: int) -> dict[str, torch.Tensor]:
    return {f"loss_{index}": torch.rand(samples) for index in range(count)}


def with_histograms(scale: int) -> Metric:
    metrics = rm.AgentMetrics(nonscalar_window=100_000 * scale)
    metrics.log_histogram("action", torch.randint(9, [100_000 * scale]))
    return metrics


# What each is fed at scale 1, and for a scale: the metric and the arguments of `update`.
LOADS: dict[str, Callable[[int], tuple[Metric, list[Any], dict[str, Any]]]] = {
    "`SelectedRolloutMetrics`, 65,536 x 128": lambda scale: (
        rm.SelectedRolloutMetrics(),
        [torch.rand(65_536 * scale, 128), *torch.rand(2, 65_536 * scale)],
        {},
    ),
    "`ScalarMetrics`, 100 names": lambda scale: (
        rm.ScalarMetrics(),
        [names(100 * scale, 1000)],
        {},
    ),
    "`AgentMetrics`, 20 names, a histogram of 100,000": lambda scale: (
        with_histograms(scale),
        [names(20 * scale, 1000)],
        {},
    ),
    "`MultiAgentMetrics`, 10 agents, 20 names": lambda scale: (
        rm.MultiAgentMetrics(agents := [f"agent_{index}" for index in range(10 * scale)]),
        [dict.fromkeys(agents, names(20, 1000))],
        {},
    ),
    "`Distribution`, 10 million values": lambda scale: (
        rm.Distribution(),
        [torch.randn(10**7 * scale)],
        {},
    ),
    "`EpisodeMetrics`, 128 x 4,096": lambda scale: (
        rm.EpisodeMetrics(4096 * scale, autoreset="next_step", gamma=0.99),
        [torch.rand(128, 4096 * scale), *(torch.rand(2, 128, 4096 * scale) < 0.01)],
        {},
    ),
    "`CollectorMetrics`, 10,000 episodes": lambda scale: (
        rm.CollectorMetrics(),
        [
            {
                "infer_rows": 9,
                "infer_calls": 3,
                "episodes": [([1.0, -1.0], 9, False)] * 10**4 * scale,
            }
        ],
        {},
    ),
    "`CandidateRankingMetrics`, 4,096 x 256": lambda scale: (
        rm.CandidateRankingMetrics(),
        [*torch.rand(2, 4096, 256 * scale)],
        {},
    ),
    "`SelectionMetrics`, 4,096 x 256": lambda scale: (
        rm.SelectionMetrics(),
        [torch.randint(256, [4096]), gains := torch.rand(4096, 256 * scale), None, gains],
        {},
    ),
    "`PathMetrics`, 4,096 x 100": lambda scale: (
        rm.PathMetrics(),
        [torch.rand(4096, 100 * scale + 1, 3)],
        {},
    ),
    "`CurveMetrics`, 4,096 x 100": lambda scale: (
        rm.CurveMetrics(100 * scale),
        [torch.rand(4096, 100 * scale + 1)],
        {},
    ),
    "`ScoreTable`, 100,000 rows of 5 scores": lambda scale: (
        rm.ScoreTable(keys=("policy", "scene")),
        [names(5, 10**5 * scale)],
        {"policy": "greedy", "scene": [f"scene_{i}" for i in range(10**5 * scale)]},
    ),
}


def stressed(load: str) -> list[str]:
    metric, args, kwargs = LOADS[load](10)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + CAP, mapped + CAP))
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before, start = peak_megabytes(), time.perf_counter()
    metric.update(*args, **kwargs)
    metric.compute()
    return [duration(time.perf_counter() - start), f"{peak_megabytes() - before:.0f} MB"]


def sent_bytes(load: str) -> int:
    """What one rank puts into the collectives of `compute()`."""
    metric, args, kwargs = LOADS[load](1)
    metric.update(*args, **kwargs)
    sizes = []

    def gather(tensor: torch.Tensor, group: None) -> list[torch.Tensor]:
        sizes.append(tensor.nbytes)
        return [tensor]

    metric.dist_sync_fn, metric.distributed_available_fn = gather, lambda: True
    metric.compute()
    return sum(sizes)


def rows() -> Iterator[list[str]]:
    context = multiprocessing.get_context("spawn")
    for load in LOADS:
        with ProcessPoolExecutor(1, context) as pool:
            sent = sent_bytes(load)
            sync = [f"{sent / 1e3:,.1f} kB", f"{sent * RANKS / 1e6:,.0f} MB"]
            yield [load, *pool.submit(stressed, load).result(timeout=600), *sync]


def main() -> None:
    header = [
        "usual load",
        "ten times: time",
        "memory",
        "usual: sent",
        f"received, {RANKS:,} ranks",
    ]
    print_table("Limits (Linux only)", header, rows())


if __name__ == "__main__":
    main()
