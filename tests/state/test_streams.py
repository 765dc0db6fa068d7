"""The order of CUDA's streams, on stand-ins that note how much of each other they wait for."""

import pytest
import torch

from rri_metrics import AgentMetrics, EpisodeMetrics


class Stream:
    device = torch.device("cuda", 0)

    def __init__(self):
        self.work, self.awaited = 1, 0

    def wait_stream(self, other):
        self.awaited = other.work


@pytest.fixture
def after_a_batch_on_another_stream(monkeypatch):
    def streams(metric):
        earlier, current = Stream(), Stream()
        monkeypatch.setattr(torch.cuda, "current_stream", lambda _: earlier)
        metric._store.admit([earlier.device])
        monkeypatch.setattr(torch.cuda, "current_stream", lambda _: current)
        return earlier, current

    return streams


@pytest.mark.parametrize(
    "change",
    [
        lambda store, work: store.advance(lambda local, _: (work(local), ()), None),
        lambda store, work: store.replace_local(work),
        lambda store, work: store.rewrite(work),
        lambda store, work: store.restart(lambda now: work((now.held, now.local))),
    ],
    ids=["advance", "replace_local", "rewrite", "restart"],
)
def test_tensors_are_read_once_written_and_freed_once_read(after_a_batch_on_another_stream, change):
    store = (metric := EpisodeMetrics(1, autoreset="same_step"))._store
    earlier, current = after_a_batch_on_another_stream(metric)

    def work(value):
        assert current.awaited == earlier.work
        current.work += 1
        return value

    change(store, work)
    assert earlier.awaited == current.work
    assert current in store._streams.seen  # it made tensors, which a later stream will free


def test_logging_a_number_leaves_the_streams_alone(after_a_batch_on_another_stream):
    # A stream that captures a graph cannot wait for one that does not.
    metrics = AgentMetrics()
    earlier, current = after_a_batch_on_another_stream(metrics)
    metrics.log("learning_rate", 0.5)
    assert (earlier.awaited, current.awaited) == (0, 0)
    assert metrics.get_mean("learning_rate") == 0.5
