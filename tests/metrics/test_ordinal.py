import math

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from rri_metrics import CandidateRankingMetrics, OrdinalMetrics
from rri_metrics.functional import OrdinalBins
from tests.oracles_of_groups import ordinal_candidates
from tests.state.cases import CASES
from tests.support import raises, run_ranks

CASE = CASES[OrdinalMetrics]
BINS = CASE.make().bins


def counted(batches):
    counts = np.zeros((BINS.classes, BINS.classes), int)
    for true, predicted, _ in ordinal_candidates(batches, **BINS.state_dict()):
        counts[true, predicted] += 1
    return counts.tolist()


def confusion_on_ranks(rank, world):
    return CASE.fed([CASE.batch(seed, 20) for seed in range(3 * rank)]).confusion().tolist()


def test_confusion_of_all_ranks_has_the_true_label_first():
    expected = counted([CASE.batch(seed, 20) for seed in range(3)])
    assert expected != np.transpose(expected).tolist()
    assert run_ranks(2, confusion_on_ranks) == [expected] * 2


def test_confusion_is_the_default_plot():
    metric = CASE.fed([batch := CASE.batch(0, 30)])
    figure, ax = metric.plot()
    assert ax.images[0].get_array().filled(0).tolist() == counted([batch])
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("true label", "predicted label")
    plt.close(figure)


def test_a_coin_and_an_oracle():
    gains = BINS.means
    coin = OrdinalMetrics(BINS)(torch.zeros(BINS.classes, BINS.classes - 1), gains)
    assert (coin["relative_loss"], coin["violation_rate"]) == (1, 0)
    logits = (BINS.levels(gains) - 0.5) * math.inf
    oracle = {key: x.item() for key, x in OrdinalMetrics(BINS)(logits, gains).items()}
    assert oracle == dict.fromkeys(oracle, 0) | {"label_hit": 1}
    assert CandidateRankingMetrics()(BINS.expected(logits), gains)["regret"] == 0


def test_relative_loss_and_its_gradient_are_those_of_the_training_loss():
    logits, gains, mask = CASE.batch(0, 10)
    present = mask & gains.isfinite()
    logits = logits.where(present[..., None], math.nan).requires_grad_()
    loss = binary_cross_entropy_with_logits(logits[present], BINS.levels(gains[present]))
    ours = OrdinalMetrics(BINS)(logits, gains, mask)["relative_loss"] * math.log(2)
    torch.testing.assert_close(ours, loss)
    torch.testing.assert_close(*(torch.autograd.grad(x, logits) for x in (ours, loss)))


def test_a_nan_logit_shows_in_every_mean():
    metric = OrdinalMetrics(BINS)
    metric.update([[1.0, -1.0, -1.0], [1.0, math.nan, -1.0]], [0.7, 0.7])
    assert all(value.isnan() for value in metric.compute().values())
    assert metric.describe()["label_hit"]["nonfinite"] == metric.confusion().sum() == 1


def test_a_nan_gain_is_absent_and_an_infinite_one_shows():
    result = OrdinalMetrics(BINS)(torch.ones(2, 3), [math.nan, math.inf])
    assert (result["label_hit"], result["gain_bias"]) == (1, -math.inf)


def test_a_rise_counts_where_sigmoids_round_to_one():
    assert OrdinalMetrics(BINS)([50.0, 60.0, 60.0], 0.0)["violation_rate"] == 0.5


@pytest.mark.parametrize("classes", [1, 2])
def test_too_few_classes_for_some_keys(classes):
    bins = OrdinalBins.fit(list(range(classes)))
    result = OrdinalMetrics(bins)(torch.ones(3, classes - 1), torch.zeros(3))
    missing = [key for key, value in result.items() if value.isnan()]
    assert missing == ["relative_loss", "violation_rate"][classes - 1 :]


def test_bad_arguments():
    with raises(ValueError, "`bins` to be OrdinalBins"):
        OrdinalMetrics(15)
    with raises(ValueError, r"`gains` to have shape \[2\], like `logits`"):
        OrdinalMetrics(BINS).update(torch.ones(2, 3), torch.ones(2, 1))
