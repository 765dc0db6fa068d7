"""AgentMetrics beside a list, a deque and MeanMetric."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torchmetrics import MeanMetric

from benchmarks.measure import best_times, duration, peak_megabytes, print_table
from rri_metrics import AgentMetrics, MultiAgentMetrics


class PlainMetrics:
    """What people keep per process."""

    def __init__(self) -> None:
        self.scalars: dict[str, list[float]] = {"x": []}
        self.windows: dict[str, deque[float]] = {"h": deque(maxlen=100_000)}

    def log(self, name: str, value: float) -> None:
        self.scalars[name].append(float(value))

    def log_histogram(self, name: str, values: np.ndarray) -> None:
        self.windows[name].extend(values.tolist())

    def get_histogram(self, name: str) -> np.ndarray:
        return np.asarray(self.windows[name])


class PlainMultiAgentMetrics:
    def __init__(self) -> None:
        self.scalars: dict[str, dict[str, list[float]]] = {"x": {"a": []}}

    def log(self, name: str, value: float, agent_id: str) -> None:
        self.scalars[name][agent_id].append(float(value))


def log_floats(make: Callable[[], Any], calls: int, agent: str | None) -> None:
    metrics = make()
    if agent is None:
        for _ in range(calls):
            metrics.log("x", 0.5)
    else:
        for _ in range(calls):
            metrics.log("x", 0.5, agent)
    getattr(metrics, "compute", list)()  # so that queued work is timed too


def repeat(calls: int, call: Callable[[], object], finish: Callable[[], object]) -> None:
    for _ in range(calls):
        call()
    finish()  # so that queued work is timed too


def row(title: str, peer: str, calls: int, *runs: Callable[[], None]) -> list[str]:
    theirs, ours = best_times(*runs)
    return [title, peer, duration(theirs / calls), duration(ours / calls), f"{theirs / ours:.2g}x"]


def speed_rows() -> Iterator[list[str]]:
    multi = PlainMultiAgentMetrics, partial(MultiAgentMetrics, ["a"])
    for makers, agent in (((PlainMetrics, AgentMetrics), None), (multi, "a")):
        runs = (partial(log_floats, make, 10**6, agent) for make in makers)
        yield row(f"`log` of a float{', multi-agent' * bool(agent)}", "list", 10**6, *runs)
    for device in ["cpu", *["cuda"] * torch.cuda.is_available()]:
        loss, stock, ours = (
            torch.tensor(0.5, device=device),
            MeanMetric().to(device),
            AgentMetrics(),
        )
        yield row(
            f"`log` of a 0-d tensor ({device})",
            "`MeanMetric`",
            3000,
            partial(repeat, 3000, partial(stock.update, loss), stock.compute),
            partial(repeat, 3000, partial(ours.log, "x", loss), ours.compute),
        )
    samples, rivals = np.random.default_rng(0).normal(size=10_000), (PlainMetrics(), AgentMetrics())
    reads = [partial(own.get_histogram, "h") for own in rivals]
    logs = [partial(own.log_histogram, "h", samples) for own in rivals]
    runs = (partial(repeat, 500, *pair) for pair in zip(logs, reads, strict=True))
    yield row("`log_histogram` of 10,000 samples", "deque", 500, *runs)
    runs = (partial(repeat, 49, read, read) for read in reads)
    yield row("`get_histogram` of 100,000 samples", "deque", 50, *runs)


def score_rows() -> Iterator[list[str]]:
    kinds = {"float": float, "int": int, "`np.float32`": np.float32, "`np.int64`": np.int64}
    kinds |= {"0-d array": np.array, "0-d tensor": torch.tensor}
    rivals = [AgentMetrics() for _ in kinds]
    for metrics, kind in zip(rivals, kinds.values(), strict=True):
        metrics.scores.extend(map(kind, range(20_000)))
    times = best_times(*(metrics.compute for metrics in rivals))
    for name, own in zip(kinds, times, strict=True):
        yield [name, duration(own), f"{own / times[0]:.1f}x"]


def memory_rows() -> Iterator[list[str]]:
    metrics, done = AgentMetrics(), 0
    for calls in (10**5, 10**6, 10**7):
        for index in range(done, calls):
            metrics.log("x", float(index))
        done = calls
        yield [f"{calls:,}", f"{peak_megabytes():.0f} MB"]


def many_names(kind: str, count: int) -> None:
    names = [f"name_{index}" for index in range(count)]
    if kind == "agents":
        metrics: Any = MultiAgentMetrics(names)
        metrics.update({agent: {"loss": 1.0, "entropy": 1.0} for agent in names})
    else:
        metrics = AgentMetrics()
        for name in names * 10:
            metrics.log(name, 1.0)
    metrics.compute()


def scaling_rows() -> Iterator[list[str]]:
    for kind in ("names", "agents"):
        small, large = best_times(*(partial(many_names, kind, n) for n in (1600, 16_000)), rounds=2)
        yield [kind, duration(small), duration(large), f"{large / small:.1f}x"]


def main() -> None:
    torch.set_num_threads(1)
    print_table("Peak memory of the process", ["`log` calls", "memory"], memory_rows())
    print_table(
        "Agent metrics, per call", ["call", "peer", "peer's", "ours", "speed"], speed_rows()
    )
    print_table("compute() with 20,000 scores", ["scores", "time", "cost"], score_rows())
    print_table("Logging and compute()", ["many", "1,600", "16,000", "cost"], scaling_rows())


if __name__ == "__main__":
    main()
