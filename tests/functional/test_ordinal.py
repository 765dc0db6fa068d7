import io
import json
import math
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rri_metrics.functional import OrdinalBins
from tests.support import raises

BINS = OrdinalBins([0.0, 0.1, 0.3], [-0.1, 0.05, 0.2, 0.6])


def test_fit_takes_numpys_quantiles_and_the_mean_of_each_class():
    gains = np.random.default_rng(0).exponential(size=1000)
    bins = OrdinalBins.fit([*gains, math.nan, math.inf, -math.inf])
    np.testing.assert_allclose(bins.edges, np.quantile(gains, np.arange(1, 15) / 15), rtol=1e-14)
    labels = (bins.edges.numpy() < gains[:, None]).sum(1)
    np.testing.assert_allclose(bins.means, [gains[labels == c].mean() for c in range(15)])
    assert bins.classes == 15 and bins.labels(gains).tolist() == labels.tolist()


@given(
    st.lists(st.sampled_from([0.0, 0.0, 0.0, 0.1, 1.0]) | st.floats(-1, 1), min_size=1),
    st.integers(2, 20),
    st.sampled_from([torch.float64, torch.float32, torch.bfloat16]),
)
def test_no_class_is_empty(values, classes, dtype):
    gains = torch.tensor(values, dtype=torch.float64).to(dtype)
    bins = OrdinalBins.fit(gains, classes)
    labels = bins.labels(gains)
    assert bins.classes <= classes and labels.unique().tolist() == list(range(bins.classes))
    means = [gains[labels == c].double().mean().item() for c in range(bins.classes)]
    assert bins.means.tolist() == pytest.approx(means)


def test_ties():
    assert OrdinalBins.fit([0] * 8 + [1, 3], 5).state_dict() == {"edges": [0], "means": [0, 2]}
    same = OrdinalBins.fit([0.5] * 9)
    assert same.classes == 1 and same.levels([1.0]).shape == (1, 0)
    assert same.expected(torch.zeros(2, 0)).tolist() == [0.5, 0.5]


def test_labels_and_levels():
    gains = [[-math.inf, 0.0, 1e-300], [0.1, math.inf, math.nan]]
    assert BINS.labels(gains).tolist() == [[0, 0, 1], [1, 3, -1]]
    levels = BINS.levels(gains)
    assert levels.flatten(0, 1)[:5].tolist() == [
        [0, 0, 0],
        [0, 0, 0],
        [1, 0, 0],
        [1, 0, 0],
        [1] * 3,
    ]
    assert levels[1, 2].isnan().all()
    assert BINS.labels(torch.tensor(0.1)) == 2  # float32's 0.1 is above float64's


def test_expected_takes_the_running_minimum():
    logits = torch.tensor([0.5, 0.75, 0.25], dtype=torch.float64).logit()
    assert BINS.expected(logits).item() == pytest.approx(0.5 * -0.1 + 0.25 * 0.2 + 0.25 * 0.6)
    certain = BINS.expected([[math.inf, -math.inf, math.inf], [math.nan, 0, 0], [0, 0, math.nan]])
    assert certain.tolist() == pytest.approx([0.05, math.nan, math.nan], nan_ok=True)


def test_expected_has_gradients_in_any_precision():
    logits = torch.randn(4, 2, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert torch.autograd.gradcheck(BINS.expected, logits.requires_grad_())
    with torch.autocast("cpu"):
        half = BINS.expected(logits.bfloat16())
    assert half.dtype == torch.float32 and half.requires_grad
    assert torch.equal(half, BINS.expected(logits.bfloat16().double()).float())


def test_it_reads_no_value_of_its_input():
    gains = torch.ones(2, 5, device="meta")
    assert BINS.labels(gains).is_meta and BINS.expected(BINS.levels(gains)).shape == (2, 5)


def test_it_is_saved_exactly_and_cannot_be_changed():
    torch.save({"bins": BINS.state_dict()}, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=True)["bins"]
    BINS.edges.zero_()
    BINS.state_dict()["means"].clear()
    for state in loaded, json.loads(json.dumps(loaded)):
        assert len({OrdinalBins(**state), pickle.loads(pickle.dumps(BINS)), BINS}) == 1
    assert OrdinalBins([0.0, 0.1, 0.4], BINS.means) != BINS


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: OrdinalBins.fit([math.nan]), "`gains` to hold a finite value"),
        (lambda: OrdinalBins.fit([1, 2], classes=1), "`classes` to be an integer >= 2"),
        (lambda: OrdinalBins([1, 1], [0, 1, 2]), "`edges` to increase"),
        (lambda: OrdinalBins([1, math.inf], [0, 1, 2]), "`edges` to be a list of finite"),
        (lambda: OrdinalBins([1], [0]), "2 `means`"),
        (lambda: BINS.expected(torch.ones(2, 4)), r"\[\.\.\., 3\], one less than the 4 classes"),
    ],
)
def test_bad_arguments(call, message):
    with raises(ValueError, message):
        call()
