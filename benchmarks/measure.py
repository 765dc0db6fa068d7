"""Time rivals in turn, measure memory, and print Markdown tables."""

import math
import resource
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path


def best_times(*rivals: Callable[[], object], rounds: int = 7) -> list[float]:
    """Each rival's shortest time in seconds. They take turns, so a busy machine slows all alike."""
    best = [math.inf] * len(rivals)
    for _ in range(rounds):
        for index, rival in enumerate(rivals):
            start = time.perf_counter()
            rival()
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def peak_megabytes() -> float:
    """The most memory that this process has held so far."""
    if sys.platform == "linux":  # where `getrusage` would start from the parent's peak
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # bytes, on macOS


def duration(seconds: float) -> str:
    """Three digits in a fitting unit."""
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{float(f'{seconds / size:.3g}'):g} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print each row as soon as it is measured."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{' --- |' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
