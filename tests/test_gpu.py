"""What takes a GPU's tensors outside the state contract."""

import pytest
import torch

from rri_metrics import (
    AgentMetrics,
    EpisodeMetrics,
    EpisodeTracker,
    ScoreTable,
    SelectedRolloutMetrics,
)
from rri_metrics.functional import endpoint_gain, rollouts_from_errors, summarize_rollouts
from rri_metrics.geometry import Reconstruction, ReferenceSurface
from rri_metrics.logs import ConsoleSink, RLRun, log, spool

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def cuda(values):
    return torch.tensor(values, device="cuda")


def test_formulas_take_numbers_and_lists_beside_tensors():
    batch = rollouts_from_errors(cuda([[4.0, 3.0, 1.0]]), [[False, True]])
    assert summarize_rollouts(batch.rewards, 4.0, [1.0], [[1, 1]]).return_h.tolist() == [0.75]
    assert endpoint_gain(4.0, cuda([1.0])).is_cuda


def test_geometry_answers_on_the_device_of_its_input():
    surface = ReferenceSurface(cuda([[0.0, 0, 0], [1, 0, 0], [0, 1, 0]]), cuda([[0, 1, 2]]))
    error = surface.error(cuda([[0.25, 0.25, 2.0]]))
    assert (error.accuracy.is_cuda, error.accuracy.item()) == (True, pytest.approx(4))
    reconstruction = Reconstruction(surface, cuda([[0.25, 0.25, 2.0]]))
    assert reconstruction.score([cuda([[0.25, 0.25, 0.0]]), []]).rri.is_cuda
    assert reconstruction.errors.is_cuda


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_agent_metrics_on_the_cpu_and_spooling_do_not_wait():
    metrics, loss, actions = AgentMetrics(), cuda(0.5), cuda([1, 2])
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(100):
            metrics.log("loss", loss)
            metrics.log_histogram("action", actions)
            metrics.add_scores([loss])
        _, logs = spool(lambda: [log({"loss": loss}, step=step) for step in range(3)])()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert {key: x.item() for key, x in metrics.compute().items()} == {
        "loss": 0.5,
        "agent/score": 0.5,
    }
    assert metrics.get_histogram("action").tolist() == [1, 2] * 100
    assert logs.to_frame()["value"].tolist() == [0.5] * 3


def test_trackers_runs_and_sinks_copy_to_the_host(capsys):
    done = EpisodeTracker(1, autoreset="disabled").update(cuda([2.0]), cuda([True]), cuda([False]))
    with RLRun() as run:
        run.log_episodes("return", done.episode_return.cuda(), env="a", rl_step=0, episode=0)
        assert run.series("return", env="a")["return"].tolist() == [2.0]
    ConsoleSink().write({"loss": cuda(0.5)}, 1)
    assert "loss=0.5" in capsys.readouterr().out


def test_an_update_during_graph_capture_is_refused():
    metrics, loss = AgentMetrics().cuda(), cuda(0.5)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        doubled = loss * 2
        for call in (lambda: metrics.update({"a": doubled}), lambda: metrics.log("a", doubled)):
            with pytest.raises(RuntimeError, match="CUDA graph"):
                call()
    assert metrics.compute() == {}


def test_updates_from_a_busy_stream_are_waited_for():
    metrics, stream = AgentMetrics().cuda(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**8)
        metrics.log("a", torch.full([1000], 3.0, device="cuda"))
    assert metrics.get_mean("a") == 3


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("home", ["cpu", "cuda"])
def test_windows_missed_starts_and_reports_do_not_wait(home):
    metric = EpisodeMetrics(3, autoreset="same_step", window=1, extras={"x": "sum"}).to(home)
    ones, first, returns = cuda([1, 1, 1]), cuda([1, 0, 0]), cuda([9.0, 2.0, 4.0])
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(3):
            metric.restart(first, mid_episode=True)
            metric.update(ones, ones * 0, False, extras={"x": (ones, first)})
            metric.end_episodes(ones, False, returns=returns, lengths=ones)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert [metric.compute()[key].item() for key in ("return", "x", "episodes")] == [3, 0, 2]


def test_a_large_batch_is_measured_at_once():
    metric, rewards = SelectedRolloutMetrics().cuda(), torch.ones(2**16, 64, device="cuda")
    metric.update(rewards, rewards[:, 0], rewards[:, 0])
    rewards.zero_()
    assert metric.compute()["return_h"] == 64


def test_large_unsigned_labels_stay_distinct():
    table, labels = ScoreTable(keys=["scene"]).cuda(), cuda([-2, -1]).view(torch.uint64)
    for _ in range(2):
        table.update({"x": cuda([1.0, 3.0])}, scene=labels)
    assert table.clone().compute()["x"] == 2
