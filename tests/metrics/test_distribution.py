import math

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rri_metrics import Distribution
from rri_metrics.functional._buckets import LogBuckets
from tests.support import raises

LEVELS = (0, 0.05, 0.29, 0.5, 0.999, 1)


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1))
def test_quantiles_are_near_numpys(values):
    result = Distribution(quantiles=LEVELS)([*values, math.nan, math.inf])
    assert list(result) == [
        "p0",
        "p5",
        "p29",
        "p50",
        "p99.9",
        "p100",
        "mean",
        "min",
        "max",
        "count",
    ]
    for level, got in zip(LEVELS, result.values(), strict=False):
        true = np.quantile(values, level, method="lower")
        assert abs(got.item() - true) <= 0.005 * abs(true)
    exact = [result[key].item() for key in ("p0", "min", "p100", "max", "count")]
    assert exact == [min(values), min(values), max(values), max(values), len(values)]


@pytest.mark.parametrize("error", [1e-4, 0.005, 0.3, 0.99])
def test_the_error_holds_over_the_whole_float32_range(error):
    subnormals, sweep = torch.arange(30_000), torch.arange(0, 0x7F800000, 9973)
    values = torch.cat([subnormals, sweep, torch.tensor([0x7F7FFFFF])]).int().view(torch.float32)
    values = torch.cat([values, -values])
    buckets = LogBuckets(error)
    top = torch.finfo(torch.float32).max  # `compute` clamps to the range of the data
    centres = buckets.centre(buckets.index(values)).float().clamp(-top, top).double()
    assert ((centres - values).abs() <= error * values.abs().double()).all()


@pytest.mark.parametrize("failure", [math.nan, -math.inf])
def test_a_failure_shows_in_the_mean(failure):
    result = Distribution()([2.0, failure, failure], [1, 1, 0])
    assert result["mean"].item() == pytest.approx(failure, nan_ok=True)
    assert (result["p50"], result["count"]) == (2, 1)


def test_values_beyond_float32_read_as_infinite():
    result = Distribution(quantiles=[0.25, 0.75])([-1e300, -1e300, 0.0, 1e300, 1e300])
    assert (result["p25"], result["p75"], result["count"]) == (-math.inf, math.inf, 5)


def test_the_histogram_is_numpys_on_its_edges():
    values = np.r_[np.random.default_rng(0).normal(size=500), 0, 0, 1, -1].astype(np.float32)
    metric = Distribution()
    assert [len(x) for x in metric.histogram()] == [1, 0]
    metric.update(values)
    edges, counts = metric.histogram()
    assert counts.tolist() == np.histogram(values.astype(float), edges)[0].tolist()
    assert counts.sum() == 504


@pytest.mark.parametrize(
    ("values", "scale"),
    [([], "linear"), ([0.0], "symlog"), ([1.0, 9.0], "log"), ([-1, 0, 5], "symlog")],
)
def test_plot(values, scale):
    metric = Distribution()
    metric.update(values)
    figure, ax = metric.plot()
    figure.canvas.draw()
    assert (ax.get_xscale(), ax.patches[0].get_data().values.sum()) == (scale, len(values))
    plt.close(figure)


@pytest.mark.parametrize(
    "options",
    [{"quantiles": x} for x in ([50], [0.5, 0.5], [-0.1], 0.5)]
    + [{"relative_error": x} for x in (0, 1, math.nan)],
)
def test_bad_options(options):
    with raises(ValueError, next(iter(options))):
        Distribution(**options)
