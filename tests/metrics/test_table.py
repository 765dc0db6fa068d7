import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DistributedSampler
from torchmetrics import MetricCollection

from rri_metrics import Distribution, EpisodeTracker, ScoreTable, SelectedRolloutMetrics
from rri_metrics.functional import summarize_rollouts
from tests.state.cases import saved
from tests.support import raises, run_ranks


def test_a_summary_goes_in_as_it_is():
    batch = torch.tensor([[1.0, 2.0], [math.nan] * 2]), [2.0, 4.0], [1.0, -1.0]
    table = ScoreTable()
    table.update(summarize_rollouts(*batch), policy="NA", scene=["10", "007"], seed=np.int32(3))
    frame = table.to_frame()
    assert frame.iloc[:, :3].values.tolist() == [["NA", "007", 3], ["NA", "10", 3]]
    assert frame["seed"].dtype == np.int64
    assert frame["valid_endpoint"].tolist() == [0.0, 1.0]
    expected = SelectedRolloutMetrics()(*batch)
    expected["valid_endpoint"] = expected.pop("valid_endpoint_rate")
    assert table.compute() == expected


def test_finished_episodes_go_in_with_their_extras():
    tracker = EpisodeTracker(1, autoreset="same_step", extras={"cost": "sum"})
    table = ScoreTable(keys=["rollout"])
    table.update(tracker.update([2.0], [True], False, extras={"cost": [3.0]}), rollout=0)
    assert (table.compute()["episode_return"], table.compute()["cost"]) == (2, 3)


ROW = st.tuples(st.sampled_from("ab"), st.integers(-2, 2), st.sampled_from("xy"), st.floats(-9, 9))


@given(st.lists(ROW, min_size=1, max_size=12, unique_by=lambda row: row[:3]))
def test_the_frame_is_a_pandas_pivot(rows):
    table = ScoreTable(keys=["policy", "scene"])
    for index, (policy, scene, name, value) in enumerate(rows + rows[:2]):
        scene = [scene, torch.tensor([scene]), np.array([scene])][index % 3]
        (table if index % 2 else table.update)({name: value}, policy=policy, scene=scene)
    tidy = pd.DataFrame(rows, columns=["policy", "scene", "name", "value"])
    expected = tidy.pivot_table("value", ["policy", "scene"], "name").reset_index()
    pd.testing.assert_frame_equal(table.to_frame(), expected, check_names=False)
    kept = table.to_frame(repeats="keep").melt(["policy", "scene"], var_name="name").dropna()
    assert sorted(kept.itertuples(index=False, name=None)) == sorted(rows + rows[:2])


@pytest.mark.parametrize(
    "values", [(1.0, 3.0), (1.0, math.nan), (math.inf, 1.0), (math.inf, -math.inf)]
)
def test_repeats_that_differ_are_refused_but_not_lost(values):
    table, twin = ScoreTable(keys=["scene"]), ScoreTable(keys=["scene"])
    table.update({"gain": [5.0, *values]}, scene=["yard", "hall", "hall"])
    twin.load_state_dict(saved(table))
    for read in (twin.compute, twin.describe, twin.to_frame):
        with raises(ValueError, rf"scene='hall' has gain = \[{values[0]}, {values[1]}\].*a key"):
            read()
    frame = twin.to_frame(repeats="keep")
    assert frame["scene"].tolist() == ["hall", "hall", "yard"]
    np.testing.assert_equal(frame["gain"].tolist(), [*values, 5])
    with raises(ValueError, "`repeats`"):
        table.to_frame(repeats="mean")


def test_nan_is_absent_and_an_infinity_shows():
    table = ScoreTable(keys=["scene"])
    table.update(
        {"a": [1.0, math.nan, math.nan], "b": [1.0, -math.inf, -math.inf]}, scene=[0, 1, 1]
    )
    assert table.compute() == {"a": 1, "b": -math.inf}
    assert [own["nonfinite"] for own in table.describe().values()] == [0, 1]


def test_large_unsigned_labels_stay_distinct():
    table, twin = ScoreTable(keys=["scene"]), ScoreTable(keys=["scene"])
    labels = np.array([2**63, 2**63 + 1, 2**64 - 1, 7], np.uint64)
    tensor = torch.from_numpy(labels)
    for own in (labels, tensor, list(tensor), list(labels)):
        for call in (table, table.update):
            call({"x": [0.0, 1.0, 2.0, 3.0]}, scene=own)
    table.update({"x": [3.0, 4.0]}, scene=torch.tensor([7, -1]))
    twin.load_state_dict(saved(table))
    assert twin.to_frame()["scene"].tolist() == [-1, 7, *labels[:3].tolist()]


def test_exact_repeats_stay_exact_and_labels_keep_their_type():
    table = ScoreTable(keys=["scene"])
    table.update({"x": [0.1] * 3 + [math.inf] * 2 + [1.0]}, scene=["7"] * 3 + [7, 7, 2**70])
    assert table.to_frame().values.tolist() == [[7, math.inf], [2**70, 1.0], ["7", 0.1]]
    assert table.describe()["x"]["nonfinite"] == 1


def test_a_float_is_one_label_in_any_precision():
    table, twin = ScoreTable(keys=["lr"]), ScoreTable(keys=["lr"])
    for label in (3e-4, np.float32(3e-4), np.array([3e-4], "float32"), [np.float32(3e-4)], 1.0, 1):
        table.update({"x": [2.0]}, lr=label)
    twin.merge_state(table)
    assert twin.to_frame().values.tolist() == [[3e-4, 2.0], [1, 2.0]]


def test_beside_other_metrics_in_a_collection():
    collection = MetricCollection([ScoreTable(keys=["scene"]), Distribution(quantiles=[])])
    collection.update(scores={"gain": [1.0, 2.0]}, scene=["a", "b"], values=[4.0])
    assert (collection.compute()["gain"], collection.compute()["mean"]) == (1.5, 4)


def test_an_empty_table():
    frame = ScoreTable().to_frame()
    assert (list(frame), len(frame)) == (["policy", "scene", "seed"], 0)


def test_blocks_stay_few():
    table = ScoreTable(keys=["scene"])
    for scene in range(100):
        table({"x": 1.0}, scene=scene)
    assert len(table._state.blocks) <= 7


def padded(rank, world):
    table = ScoreTable(keys=["scene"])
    for scene in DistributedSampler(range(7)):
        table.update({"x": scene / 10}, scene=scene)
    local = ScoreTable(keys=["scene"])
    local.update({"x": [rank, 1.0]}, scene=[0, 1])  # each rank numbers its samples from 0
    with raises(ValueError, "distinct over all ranks"):
        local.compute()
    return table.to_frame().values.tolist(), len(local.to_frame(repeats="keep"))


def test_a_samplers_padding_is_undone_and_labels_of_one_rank_are_refused():
    assert run_ranks(3, padded) == [([[scene, scene / 10] for scene in range(7)], 6)] * 3


@pytest.mark.parametrize(
    ("scores", "labels", "message"),
    [
        ({"x": [1.0]}, {}, "labels"),
        ({"x": [1.0]}, {"scene": 1, "seed": 1}, "labels"),
        ({"x": [1.0]}, {"scene": math.nan}, "strings or finite numbers"),
        ({"x": [1.0]}, {"scene": [None]}, "strings or finite numbers"),
        ({"x": [1.0]}, {"scene": torch.ones(1)}, "strings or integers"),
        ({"x": [1.0, 2.0]}, {"scene": [1]}, "one label or 2"),
        ({"x": [1.0, 2.0], "y": 1.0}, {"scene": 1}, "`y`"),
        ({"scene": [1.0]}, {"scene": 1}, "like a key"),
        ([1.0], {"scene": 1}, "`scores`"),
    ],
)
def test_bad_arguments(scores, labels, message):
    with raises(ValueError, message):
        ScoreTable(keys=["scene"]).update(scores, **labels)
