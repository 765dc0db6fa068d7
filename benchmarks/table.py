"""ScoreTable up to a million rows, beside a list of dicts and a pandas groupby."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
import torch

from benchmarks.measure import best_times, duration, print_table
from rri_metrics import ScoreTable

BATCH = 100
SCORES = {name: torch.rand(BATCH) for name in "abcde"}
SCENES = [f"scene {index}" for index in range(BATCH)]


def plain(rows: int) -> int:
    records = []
    for rollout in range(rows // BATCH):
        for scene, *values in zip(SCENES, *(x.tolist() for x in SCORES.values()), strict=True):
            scores = dict(zip(SCORES, values, strict=True))
            records.append({"policy": "greedy", "scene": scene, "rollout": rollout, **scores})
    return len(pd.DataFrame(records).groupby(["policy", "scene", "rollout"]).mean())


def ours(rows: int) -> int:
    table = ScoreTable(keys=("policy", "scene", "rollout"))
    for rollout in range(rows // BATCH):
        table.update(SCORES, policy="greedy", scene=SCENES, rollout=rollout)
    return len(table.to_frame())


def speed_rows() -> Iterator[list[str]]:
    for rows in (10**4, 10**5, 10**6):
        theirs, own = best_times(partial(plain, rows), partial(ours, rows), rounds=3)
        yield [f"{rows:,}", duration(theirs / rows), duration(own / rows), f"{theirs / own:.1f}x"]


def main() -> None:
    torch.set_num_threads(1)
    title = "ScoreTable, all updates and to_frame(), per row"
    print_table(title, ["rows", "pandas", "ours", "ratio"], speed_rows())


if __name__ == "__main__":
    main()
