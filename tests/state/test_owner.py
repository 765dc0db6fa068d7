"""A model that owns a metric can still be scripted, exported, compiled and sharded."""

import runpy
import warnings

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torchmetrics
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict

import rri_metrics as rm
from tests.state.cases import CASES, every_case, saved
from tests.support import ROOT, manual_code, raises, run_python, run_ranks, unchecked

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")


class Owner(torch.nn.Module):
    def __init__(self, metric):
        super().__init__()
        self.layer, self.metric = torch.nn.Linear(2, 2), metric
        metric.persistent(True)

    def forward(self, x):
        return self.layer(x)


@every_case
def test_scripting(case):
    owner = Owner(metric := case.fed([case.batch(0)]))
    assert torch.equal(torch.jit.script(owner)(torch.ones(2)), owner(torch.ones(2)))
    assert owner.metric is metric
    case.check(metric.compute(), [case.batch(0)])


@every_case
def test_the_state_dict_of_distributed_checkpoints(case):
    twin = Owner(case.make())
    set_model_state_dict(twin, get_model_state_dict(Owner(case.fed([case.batch(0)]))))
    case.check(twin.metric.compute(), [case.batch(0)])


@pytest.mark.parametrize("strict", [False, True])
def test_update_does_nothing_under_export(strict):
    class Updating(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.metrics = torch.nn.ModuleList(case.fed([case.batch(0)]) for case in CASES.values())
            self.agent = rm.AgentMetrics()
            self.agent.log("a", 1.0)
            for metric in self.metrics:
                metric.persistent(True)

        def forward(self, x):
            for metric in self.metrics:
                metric.update(x)
            self.agent.log("a", 5.0)
            self.agent.log("b", x)
            self.agent.log_histogram("c", x)
            return x * 2

    with unchecked():
        program = torch.export.export(owner := Updating(), (torch.ones(2),), strict=strict)
    assert program.module()(torch.ones(2)).tolist() == [2, 2]
    assert (owner.agent.compute(), owner.agent.histograms()) == ({"a": 1}, {})
    for case, metric in zip(CASES.values(), owner.metrics, strict=True):
        case.check(metric.compute(), [case.batch(0)])


def test_forward_under_export_gives_the_batchs_value_and_keeps_nothing():
    class Returning(Owner):
        def forward(self, x):
            return self.metric(x, 2.0, x[0])["return_h"]

    with unchecked():
        owner = Returning(rm.SelectedRolloutMetrics())
        program = torch.export.export(owner, (torch.ones(2),), strict=False)
    assert program.module()(torch.tensor([1.0, 4.0])) == 5
    assert owner.metric.rollout_count == 0


def test_many_metrics_in_compiled_code_compile_nothing_of_ours():
    metrics = [rm.AgentMetrics() for _ in range(12)]

    @torch.compile(backend="eager")
    def step(metric, x):
        metric.update({"a": x + 1})
        metric.log("b", 1.0)

    torch.compiler.reset()
    with unchecked():
        for metric in metrics[:2]:
            step(metric, torch.ones(()))
    compiled = torch._dynamo.eval_frame._debug_get_cache_entry_list
    assert not compiled(metrics[0].update.__code__)
    assert not compiled(metrics[0].log.__code__)
    assert metrics[1].compute() == {"a": 2, "b": 1}


def test_the_compiler_is_loaded_only_by_the_program_and_may_come_late():
    script = """
import sys, warnings, torch
from rri_metrics import AgentMetrics
metric = AgentMetrics()
metric.log("a", torch.ones(2))
metric({"a": 1.0}), metric.compute(), metric.clone()
assert "torch._dynamo" not in sys.modules

@torch.compile(backend="eager")
def step(x):
    metric.update({"a": x + 4})
    return metric.compute()["a"] * 2

warnings.simplefilter("error", UserWarning)
print(step(torch.ones(())).item())
"""
    assert float(run_python("-c", script)) == 4


def test_reading_copying_and_restarting_in_compiled_code():
    rollouts, agent = rm.SelectedRolloutMetrics(), rm.AgentMetrics()
    tracker = rm.EpisodeTracker(2, autoreset="same_step")
    episodes = rm.EpisodeMetrics(2, autoreset="never")
    episodes.load_state_dict(saved(episodes))

    @torch.compile(backend="eager")
    def step(x):
        rollouts.update(x, 1.0, 1.0)
        agent.log("a", x)
        tracker.restart(x > 0)
        before = episodes.finished
        episodes.update(x, x > 0, False)
        episodes.reset()
        return rollouts.rollout_count, agent == agent.clone(), before, episodes.finished

    with unchecked():
        assert step(torch.ones(2)) == (1, True, False, True)


def test_lightning_scripts_the_module_and_refuses_to_log_the_metric(tmp_path):
    lightning = pytest.importorskip("lightning")

    class Trained(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.metric = torch.nn.Linear(1, 1), rm.ScalarMetrics()

        def forward(self, x):
            return self.layer(x)

        def training_step(self, batch):
            self.metric({"loss": (loss := self(batch).sum())})
            self.log("loss", self.metric)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    module = Trained()
    assert torch.equal(module.to_torchscript()(torch.ones(1)), module(torch.ones(1)))
    trainer = lightning.Trainer(
        accelerator="cpu",
        enable_progress_bar=False,
        max_epochs=1,
        logger=False,
        default_root_dir=tmp_path,
    )
    with raises(ValueError, "must be a tensor"):
        trainer.fit(module, torch.utils.data.DataLoader([torch.ones(1)]))
    assert not module.metric._forward_cache["loss"].requires_grad


def sharded_checkpoints(rank, world, folder):
    per_rank = manual_code("distributed.md", "class PerRank")["PerRank"]
    for index, case in enumerate(CASES.values()):
        own = [case.batch(10 * rank + i) for i in range(1 + 2 * rank)]
        dcp.save({"metric": per_rank(case.fed(own))}, checkpoint_id=f"{folder}/{index}")
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Rank . loads")
            dcp.load({"metric": per_rank(twin := case.make())}, checkpoint_id=f"{folder}/{index}")
        twin.sync_on_compute = False
        case.check(twin.compute(), own)

    owner = Owner(rm.SelectedRolloutMetrics())
    owner.metric.update([1.0 + rank], 1.0, 1.0)
    entries = [get_model_state_dict(owner)] * world
    dist.all_gather_object(entries, entries[0])
    with raises(ValueError, "torch.distributed.checkpoint"):
        set_model_state_dict(owner, entries[0] | {"metric.packed": entries[1]["metric.packed"]})
    return True


def fully_sharded(rank, world):
    from torch.distributed._composable.fsdp import fully_shard
    from torch.distributed.device_mesh import init_device_mesh

    owner = Owner(rm.AgentMetrics())
    fully_shard(owner, mesh=init_device_mesh("cpu", (world,)))
    owner(torch.ones(2)).sum().backward()
    owner.metric.log("norm", torch.nn.utils.clip_grad_norm_(owner.parameters(), 9.0))
    assert "metric.packed" in get_model_state_dict(owner)
    return owner.metric.compute()["norm"].item()


@pytest.mark.skipif(torch.__version__ < "2.6", reason="FSDP2 needs a GPU there")
def test_a_sharded_owner_logs_its_gradient_norm():
    assert run_ranks(2, fully_sharded) == [pytest.approx(6**0.5)] * 2


def test_the_recipe_for_distributed_checkpoints(tmp_path):
    assert run_ranks(2, sharded_checkpoints, tmp_path) == [True, True]


def test_a_torchmetrics_without_our_hooks_is_named_at_import(monkeypatch):
    monkeypatch.delattr(torchmetrics.Metric, "_wrap_update")
    with raises(ImportError, "builds on `Metric._wrap_update`"):
        runpy.run_path(str(ROOT / "rri_metrics/_state/adapter.py"))
