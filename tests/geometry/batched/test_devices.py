"""Nothing waits for an accelerator."""

from contextlib import contextmanager

import pytest
import torch

from rri_metrics.geometry.batched import (
    Reconstructions,
    VoxelCoverage,
    _nearest,
    chamfer_distance,
    look_at,
    unproject,
)
from tests.geometry.batched.clouds import batch
from tests.geometry.batched.conftest import NEEDS_CUDA


@contextmanager
def without_waiting(device):
    """`meta` has no values to wait for, so any attempt fails there too."""
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=NEEDS_CUDA)])
def test_nothing_waits(device):
    truth, eyes = batch(0, 3, 50).float(), batch(1, 3, holes=0).float().to(device).requires_grad_()
    depth, done = torch.ones(3, 4, 5, device=device), torch.tensor([1, 0, 1], device=device) > 0
    there, intrinsics = truth.to(device), [[4, 0, 2], [0, 4, 2], [0, 0, 1]]
    moved = Reconstructions(truth, squared=False), VoxelCoverage(truth, 0.5)
    with without_waiting(device):
        points = unproject(depth, intrinsics, look_at(eyes, [0, 0, 0]), far=3, along="ray")
        results = [*chamfer_distance(points, there), *chamfer_distance(points, truth)]
        assert all(own.to(device) is own for own in moved)
        for scenes in (*moved, Reconstructions(there), VoxelCoverage(there, 0.5)):
            results += scenes.add(points)
            scenes.reset(done)
            scenes.reset(done, there[:, :9])
            scenes.reset(done, there[:2])
            scenes.reset([True, False, False], truth[:1])
            results += scenes.add(points + 1)
            scenes.reset()
        results += moved[0].score(torch.stack([points, 2 * points], dim=1))
        sum(own.sum() for own in results).backward()
    assert {(own.device.type, own.dtype) for own in [*results, eyes.grad]} == {
        (device, torch.float32)
    }


@NEEDS_CUDA
def test_what_cannot_be_refused_without_waiting_is_nan():
    truth = batch(0, 3, 50).cuda()
    for scenes in (Reconstructions(truth), VoxelCoverage(truth, 0.5)):
        scenes.reset(torch.tensor([True, True, False]).cuda(), truth[:1])
        assert scenes.add(truth).gain.isnan().tolist() == [True, True, False]
    assert VoxelCoverage(truth, 1e-6).add(truth).coverage.isnan().all()


@NEEDS_CUDA
def test_the_search_takes_one_block_of_memory():
    points = batch(0, 2, 30_000).cuda()
    chamfer_distance(points[:, :9], points[:, :9])  # cuBLAS allocates its workspace.
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    assert chamfer_distance(points, points).total.tolist() == [0, 0]
    assert torch.cuda.max_memory_allocated() - before < 1.5 * 8 * _nearest.BLOCK + 50e6
