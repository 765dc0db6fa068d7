"""The metric that the manual shows users how to write, read from that page."""

from functools import partial

from tests import oracles
from tests.support import manual_code

Clearance = manual_code("own-metric.md", "class Clearance")["Clearance"]
Clearance.__module__ = __name__  # for pickle


def expect(batches):
    nearest = [min(row) for (distances,) in batches for row in distances.tolist()]
    return {"nearest": oracles.mean(nearest), "too_close": oracles.mean(x < 0.25 for x in nearest)}


def case(make_case):
    return make_case(
        partial(Clearance, margin=0.25),
        lambda rng, rows: (rng.random((rows, 3)).astype("float32"),),
        expect,
        bad=([[1.0], [1.0, 2.0]],),
        other={"margin": 5.0},
        gradient_of="nearest",
    )
