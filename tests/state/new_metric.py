"""The metric that the manual shows contributors how to write, read from that page."""

import itertools
import math
from functools import partial

import torch

from tests import oracles
from tests.support import manual_code

PathMetrics = manual_code("adding-a-metric.md", "class PathMetrics")["PathMetrics"]
PathMetrics.__module__ = __name__  # for pickle


def expect(batches):
    paths = [path for (positions,) in batches for path in positions.tolist()]
    lengths = [sum(math.dist(a, b) for a, b in itertools.pairwise(path)) for path in paths]
    return {"length": oracles.mean(lengths), "within_budget": oracles.mean(x <= 4 for x in lengths)}


def case(make_case):
    return make_case(
        partial(PathMetrics, budget=4.0),
        lambda rng, rows: (rng.normal(size=(rows, 3, 3)).astype("float32"),),
        expect,
        bad=(torch.ones(2, 3),),
        other={"budget": 5.0},
        gradient_of="length",
    )
