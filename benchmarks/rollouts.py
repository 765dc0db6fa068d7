"""SelectedRolloutMetrics beside the metric that a competent user would write."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torchmetrics import Metric

from benchmarks.measure import best_times, duration, peak_megabytes, print_table
from rri_metrics import SelectedRolloutMetrics

GAMMA = 0.99
# B, the horizons that the batches take in turn, and the number of batches.
EPOCHS = [
    (32, [8], 2000),
    (256, [32], 1000),
    (4096, [64], 100),
    (65536, [128], 4),
    (32, range(1, 17), 2000),
    (256, range(17, 49), 1000),
]


class StockRolloutMetrics(Metric):
    """Nine float32 sums and vectorised `torch.where`."""

    full_state_update = False

    def __init__(self, gamma: float, eps: float = 1e-8) -> None:
        super().__init__(compute_with_cache=False)
        self.gamma, self.eps = gamma, eps
        for name in ("return", "gain", "log_gain"):
            self.add_state(f"{name}_total", torch.tensor(0.0), dist_reduce_fx="sum")
            self.add_state(f"{name}_count", torch.tensor(0.0), dist_reduce_fx="sum")
        for name in ("steps", "rollouts", "endpoints"):
            self.add_state(name, torch.tensor(0.0), dist_reduce_fx="sum")

    def update(self, rewards: Tensor, initial: Tensor, final: Tensor, mask: Tensor) -> None:
        valid = mask & rewards.isfinite()
        discounts = self.gamma ** torch.arange(rewards.shape[1], device=rewards.device)
        returns = (torch.where(valid, rewards, 0.0) * discounts).sum(1)
        steps = valid.sum(1)
        ends = initial.isfinite() & final.isfinite() & (initial >= 0) & (final >= 0)
        gain = (initial - final) / (initial + self.eps)
        log_gain = (initial + self.eps).log() - (final + self.eps).log()
        has_return = (steps > 0) & returns.isfinite()
        has_gain, has_log_gain = ends & gain.isfinite(), ends & log_gain.isfinite()
        self.return_total += torch.where(has_return, returns, 0.0).sum()
        self.return_count += has_return.sum()
        self.gain_total += torch.where(has_gain, gain, 0.0).sum()
        self.gain_count += has_gain.sum()
        self.log_gain_total += torch.where(has_log_gain, log_gain, 0.0).sum()
        self.log_gain_count += has_log_gain.sum()
        self.steps += steps.sum()
        self.rollouts += len(rewards)
        self.endpoints += ends.sum()

    def compute(self) -> dict[str, Tensor]:
        return {
            "return_h": self.return_total / self.return_count,
            "endpoint_gain": self.gain_total / self.gain_count,
            "endpoint_log_gain": self.log_gain_total / self.log_gain_count,
            "valid_steps": self.steps / self.rollouts,
            "valid_endpoint_rate": self.endpoints / self.rollouts,
        }


def make_batch(rows: int, horizon: int, device: str = "cpu") -> list[Tensor]:
    initial = torch.rand(rows) + 0.5
    rewards, mask = torch.rand(rows, horizon), torch.rand(rows, horizon) < 0.8
    return [x.to(device) for x in (rewards, initial, initial * torch.rand(rows), mask)]


def epoch(metric: Metric, call: str, data: list[list[Tensor]], batches: int) -> dict[str, float]:
    metric.reset()
    step = getattr(metric, call)
    for index in range(batches):
        step(*data[index % len(data)])
    return {key: value.item() for key, value in metric.compute().items()}


def epoch_rows(call: str, device: str) -> Iterator[list[str]]:
    for rows, horizons, batches in EPOCHS:
        batches = batches if device == "cpu" else max(batches, 200)
        batches = batches if call == "update" else min(batches, 200)
        data = [
            make_batch(rows, x, device) for x in horizons for _ in range(4 // len(horizons) or 1)
        ]
        metrics = StockRolloutMetrics(GAMMA).to(device), SelectedRolloutMetrics(GAMMA).to(device)
        runs = [partial(epoch, metric, call, data, batches) for metric in metrics]
        torch.testing.assert_close(runs[0](), runs[1](), rtol=1e-3, atol=0)
        stock, ours = best_times(*runs)
        times = [duration(stock / batches), duration(ours / batches)]
        horizon = horizons[0] if len(horizons) == 1 else f"{horizons[0]} to {horizons[-1]}"
        yield [f"{rows} x {horizon}", *times, f"{stock / ours:.1f}x"]


def time_compute(rank: int, store: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    metrics = StockRolloutMetrics(GAMMA), SelectedRolloutMetrics(GAMMA)
    for metric in metrics:
        metric.update(*make_batch(32, 8))

    def repeat(compute: Callable[[], Any]) -> None:
        for _ in range(50):
            compute()

    stock, ours = best_times(*(partial(repeat, metric.compute) for metric in metrics))
    if rank == 0:
        row = [duration(stock / 50), duration(ours / 50), f"{stock / ours:.1f}x"]
        print_table("compute() on two gloo ranks", ["stock", "ours", "ratio"], [row])
    dist.destroy_process_group()


def memory_rows() -> Iterator[list[str]]:
    metric, batch = SelectedRolloutMetrics(GAMMA), make_batch(32, 8)
    for updates in (10_000, 100_000, 1_000_000):
        while metric.update_count < updates:
            metric.update(*batch)
        yield [f"{updates:,}", f"{peak_megabytes():.0f} MB"]


def import_rows() -> Iterator[list[str]]:
    lines = "import torchmetrics", "from rri_metrics import SelectedRolloutMetrics"
    runs = (partial(subprocess.run, [sys.executable, "-c", line], check=True) for line in lines)
    theirs, ours = best_times(*runs, rounds=3)
    yield [duration(theirs), duration(ours), f"{ours / theirs:.2f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--epochs-only", action="store_true", help="skip memory, imports and ranks")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    if not args.epochs_only:  # first, while the peak is still that of the imports
        print_table("Peak memory of the process", ["updates", "memory"], memory_rows())
    for call in ("update", "forward"):
        title = f"Epochs of {call}, per batch ({args.device}, threads: {args.threads})"
        print_table(title, ["B x H", "stock", "ours", "ratio"], epoch_rows(call, args.device))
    if not args.epochs_only:
        print_table(
            "Importing, in a new process", ["TorchMetrics", "a metric", "cost"], import_rows()
        )
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(time_compute, (f"{folder}/store",), nprocs=2)


if __name__ == "__main__":
    main()
