import math

import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st

from rri_metrics import ScalarMetrics, SelectedRolloutMetrics

VALUES = st.floats(-1e6, 1e6) | st.sampled_from([math.nan, math.inf, -math.inf])


@given(st.lists(st.lists(VALUES, max_size=5), min_size=1, max_size=4))
def test_statistics_of_any_split_are_numpys(batches):
    metric = ScalarMetrics()
    for batch in batches:
        metric({"x": batch})
    values = [value for batch in batches for value in batch]
    finite = np.array([value for value in values if math.isfinite(value)])
    expected = dict.fromkeys(["mean", "min", "max", "std", "sem"], math.nan)
    expected |= {"count": len(finite), "nonfinite": len(values) - len(finite)}
    if len(finite):
        expected |= {"mean": finite.mean(), "min": finite.min(), "max": finite.max()}
    if len(finite) > 1:
        expected |= {"std": finite.std(ddof=1), "sem": scipy.stats.sem(finite)}
    got = {name: value.item() for name, value in metric.describe()["x"].items()}
    assert got == pytest.approx(expected, rel=1e-6, abs=1e-8, nan_ok=True)
    like_a_list = sum(values) / len(values) if values else math.nan
    assert metric.compute()["x"].item() == pytest.approx(like_a_list, 2e-7, 1e-8, nan_ok=True)


def test_a_small_spread_survives_a_large_mean():
    metric = ScalarMetrics()
    for offset in (-1.0, 0.0, 1.0):
        metric({"x": 1e9 + offset})
    assert metric.describe()["x"]["std"] == 1.0


def test_sums_and_counts_go_past_float32():
    metric, one = SelectedRolloutMetrics(), SelectedRolloutMetrics()
    metric.update(torch.full((100_000, 1), 0.1), 1.0, 0.5)
    assert metric.return_total == 10_000
    for _ in range(10):
        metric.merge_state(metric)
    one.update([0.1], 1.0, 0.5)
    metric.merge_state(one)
    assert metric.describe()["return_h"]["count"].item() == 102_400_001


def test_integers_beyond_int64():
    assert ScalarMetrics()({"x": 2**63})["x"] == 2.0**63


def test_batches_of_mixed_types_keep_large_integers():
    metric = ScalarMetrics()
    metric.update({"x": torch.tensor(2**24 + 1)})
    metric.update({"x": torch.tensor(-(2.0**24))})
    assert metric.compute()["x"] == 0.5
