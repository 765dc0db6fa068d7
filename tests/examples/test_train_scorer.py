import os
import sys

import pytest
import torch

pytest.importorskip("lightning")

from rri_metrics.functional import OrdinalBins
from tests.oracles_of_groups import grouped, ordinal_means
from tests.support import ROOT, _script_main, run_ranks, run_script

SCRIPT = ROOT / "examples" / "train_scorer.py"


def table(printed):
    _, *rows = printed.splitlines()
    return {key: list(map(float, values)) for key, *values in map(str.split, rows)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("scorer")


@pytest.fixture(scope="module")
def printed(folder):
    """Its three decisions to validate on do not divide by two."""
    return run_script(SCRIPT, "--out", folder, "--scenes", 4, "--epochs", 30)


def test_the_scorer_learns_and_its_results_are_those_of_a_plain_loop(printed, folder, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(SCRIPT.parent), *sys.path])
    from train_scorer import Scorer

    checkpoint = torch.load(folder / "scorer.ckpt", weights_only=True)
    bins = OrdinalBins(**checkpoint["hyper_parameters"]["bins"]).state_dict()
    candidates, gains, stages = torch.load(folder / "validation.pt", weights_only=True)
    logits = Scorer.load_from_checkpoint(folder / "scorer.ckpt")(candidates)
    batch = logits, gains, torch.ones_like(gains).bool(), stages
    expected = grouped(lambda batches: ordinal_means(batches, **bins), [batch])
    assert printed.split()[:8] == "all stage 1 stage 2 stage 3 mean_over_groups".split()  # noqa: SIM905
    for key in "label_error", "gain_bias", "relative_loss":
        columns = [expected[x + key] for x in ("", "1/", "2/", "3/", "mean_over_groups/")]
        assert table(printed)[key] == pytest.approx(columns, abs=6e-5)
    assert table(printed)["valid_candidates"] == [14, 15, 14, 13, 14]
    assert expected["relative_loss"] < 1 and table(printed)["spearman"][0] > 0.3


def validate(rank, world, folder):
    os.environ.update(LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    arguments = ["--out", str(folder), "--validate", "--devices", str(world)]
    return _script_main(rank, world, str(SCRIPT), arguments, None)


def test_two_ranks_validate_to_the_same_numbers(printed, folder):
    assert run_ranks(2, validate, folder) == [printed, ""]
