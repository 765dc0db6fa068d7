"""Many scenes at once, beside a loop over `Reconstruction` and beside `torch.cdist`.

python -m benchmarks.geometry_batched                  # 16 scenes on one thread
python -m benchmarks.geometry_batched --device cuda    # 256 scenes, and a sweep of the block size
"""

import argparse
import math
import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize

from benchmarks.measure import best_times, duration, peak_megabytes, print_table
from rri_metrics.geometry import Reconstruction, ReferenceCloud
from rri_metrics.geometry.batched import (
    Reconstructions,
    VoxelCoverage,
    _nearest,
    chamfer_distance,
    look_at,
    unproject,
)

SCENES, TRUTH, PIXELS, VIEWS, VOXEL = 16, 10_000, 64, 8, 0.1
GPU_SCENES, CDIST_SCENES = 256, 16  # all pairs of 16 scenes take 2.6 GB


def scenes(count: int, scale: int = 1, device: str = "cpu") -> tuple[Tensor, list[Tensor]]:
    """Ellipsoids, and noisy views of them in which about a third of the pixels are holes."""
    torch.manual_seed(0)
    radii = 0.6 + 0.8 * torch.rand(count, 1, 3)
    truth = radii * normalize(torch.randn(count, scale * TRUTH, 3), dim=-1)
    side, views = round(PIXELS * scale**0.5), []
    intrinsics = [[1.3 * side, 0, side / 2], [0, 1.3 * side, side / 2], [0, 0, 1]]
    for _ in range(VIEWS):
        eyes = 3 * normalize(torch.randn(count, 1, 3), dim=-1)
        poses = look_at(eyes[:, 0], [0, 0, 0])
        rays = normalize(unproject(torch.ones(count, side, side), intrinsics, poses) - eyes, dim=-1)
        along = -(rays * eyes).sum(-1, keepdim=True)
        depth = along - (along**2 - 8).sqrt()  # to the unit sphere; NaN beside it
        views.append(radii * (eyes + rays * depth * (1 + 0.002 * torch.randn_like(depth))))
    return truth.to(device), [view.to(device) for view in views]


def rollout(batch: Reconstructions | VoxelCoverage, views: list[Tensor]) -> Tensor:
    batch.reset()
    return torch.stack([batch.add(view)[0] for view in views])


def loop(references: list[ReferenceCloud], views: list[Tensor]) -> Tensor:
    curves = []
    for scene, reference in enumerate(references):
        reconstruction = Reconstruction(reference, views[0][scene])
        for view in views[1:]:
            reconstruction.add(view[scene])
        curves.append(reconstruction.errors)
    return torch.stack(curves, dim=1)


def chamfer_gradient(points: Tensor, truth: Tensor) -> Tensor:
    points = points.clone().requires_grad_()
    total = chamfer_distance(points, truth).total
    total.sum().backward()
    return total.detach()


def cdist_gradient(points: Tensor, truth: Tensor, at_once: int) -> Tensor:
    """The usual lines, on as many scenes at a time as fit. Holes are put far away."""
    totals = []
    for cloud, own in zip(points.split(at_once), truth.split(at_once), strict=True):
        counts = cloud.isfinite().all(-1)
        distances = torch.cdist(cloud.nan_to_num(100).requires_grad_(), own)
        accuracy = (distances.min(2).values.square() * counts).sum(1) / counts.sum(1)
        total = accuracy + distances.min(1).values.square().mean(1)
        total.sum().backward()
        totals.append(total.detach())
    return torch.cat(totals)


def cpu_rows() -> Iterator[list[str]]:
    truth, views = scenes(SCENES)
    batch, voxels = Reconstructions(truth), VoxelCoverage(truth, VOXEL)
    peer = partial(loop, list(map(ReferenceCloud, truth)), views)
    torch.testing.assert_close(rollout(batch, views), peer().float())
    jobs = partial(rollout, batch, views), partial(rollout, voxels, views), peer
    errors, coverage, looped = (own / VIEWS for own in best_times(*jobs, rounds=5))
    yield row("`Reconstructions.add`", errors, "a loop over `Reconstruction`", looped, "0.9x")
    yield row("`VoxelCoverage.add`", coverage, "likewise", looped, "40x")
    ours = partial(chamfer_gradient, views[0], truth)
    theirs = partial(cdist_gradient, views[0][:2], truth[:2], 1)
    torch.testing.assert_close(ours()[:2], theirs())
    seconds, cdist = best_times(ours, theirs, rounds=3)
    job, name = "`chamfer_distance` and its backward pass", "`torch.cdist` (from two scenes)"
    yield row(job, seconds, name, cdist / 2 * SCENES)


def row(job: str, ours: float, peer: str, theirs: float, target: str = "") -> list[str]:
    return [job, duration(ours), peer, duration(theirs), f"{theirs / ours:.2f}x", target]


JOBS: dict[str, Callable[[Tensor, list[Tensor]], object]] = {
    "`Reconstructions`, 8 views": lambda truth, views: rollout(Reconstructions(truth), views),
    "`VoxelCoverage`, 8 views": lambda truth, views: rollout(VoxelCoverage(truth, VOXEL), views),
    "`chamfer_distance` and backward": lambda truth, views: chamfer_gradient(views[0], truth),
}


def cpu_cost(name: str, truth: Tensor, views: list[Tensor]) -> str:
    torch.set_num_threads(1)
    JOBS[name](truth[:1, :9], [view[:1] for view in views])  # Torch loads its kernels.
    sum(own.sum() for own in (truth, *views))  # Shared memory counts once it has been read.
    before, start = peak_megabytes(), time.perf_counter()
    JOBS[name](truth, views)
    return f"{duration(time.perf_counter() - start)}, {peak_megabytes() - before:.0f} MB"


def scale_rows() -> Iterator[list[str]]:
    """A process has only one peak of memory, so each cell gets a new one."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["rri_metrics.geometry"])
    sizes = [scenes(SCENES), scenes(10 * SCENES), scenes(SCENES, 10)]
    for name in JOBS:
        cells = []
        for size in sizes:
            with ProcessPoolExecutor(1, context) as pool:
                cells.append(pool.submit(cpu_cost, name, *size).result())
        yield [name, *cells]


def gpu_cost(job: Callable[[], object], calls: int = 1) -> tuple[float, str]:
    """The time of each of the job's calls, and its peak memory beyond the inputs."""
    job()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    (seconds,) = best_times(lambda: (job(), torch.cuda.synchronize()), rounds=3)
    return seconds / calls, f"{(torch.cuda.max_memory_allocated() - before) / 1e6:,.0f} MB"


def gpu_rows(truth: Tensor, views: list[Tensor]) -> Iterator[list[str]]:
    ours = partial(chamfer_gradient, views[0], truth)
    theirs = partial(cdist_gradient, views[0], truth, CDIST_SCENES)
    torch.testing.assert_close(ours(), theirs(), rtol=1e-3, atol=0)
    torch.testing.assert_close(
        ours()[:2].cpu(), chamfer_gradient(views[0][:2].cpu(), truth[:2].cpu())
    )
    few = partial(loop, list(map(ReferenceCloud, truth[:4])), [view[:4] for view in views])
    looped = best_times(few, rounds=2)[0] / VIEWS * len(truth) / 4
    cdist, memory = gpu_cost(theirs)
    yield [
        f"`torch.cdist` and backward, {CDIST_SCENES} scenes at a time",
        duration(cdist),
        memory,
        "",
    ]
    seconds, memory = gpu_cost(ours)
    yield [
        "`chamfer_distance` and backward",
        duration(seconds),
        memory,
        f"{cdist / seconds:.2f}x cdist",
    ]
    for batch in (Reconstructions(truth), VoxelCoverage(truth, VOXEL)):
        seconds, memory = gpu_cost(partial(rollout, batch, views), VIEWS)
        ratio = f"{looped / seconds:,.0f}x the loop on the CPU"
        yield [f"`{type(batch).__name__}.add`", duration(seconds), memory, ratio]
    for name, size in {"scenes": (10 * len(truth), 1), "points": (len(truth) // 16, 10)}.items():
        large, (view, *_) = scenes(*size, str(truth.device))
        seconds, memory = gpu_cost(partial(chamfer_gradient, view, large))
        job = f"`chamfer_distance` and backward, ten times the {name} ({len(large)} scenes)"
        yield [job, duration(seconds), memory, ""]


def block_rows(truth: Tensor, views: list[Tensor]) -> Iterator[list[str]]:
    default = _nearest.BLOCK
    for power in range(21, 31):
        _nearest.BLOCK = 2**power
        seconds, memory = gpu_cost(partial(chamfer_distance, views[0], truth))
        yield [f"2^{power}", duration(seconds), memory]
    _nearest.BLOCK = default


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    torch.set_num_threads(1)
    sizes = f"truths of {TRUTH:,} points and views of {PIXELS} x {PIXELS}"
    if parser.parse_args().device == "cuda":
        data = scenes(GPU_SCENES, device="cuda")
        title = f"{GPU_SCENES} scenes on {torch.cuda.get_device_name()}, with {sizes}"
        print_table(title, ["job", "time", "peak memory", "ratio"], gpu_rows(*data))
        title = f"`chamfer_distance` by `BLOCK`, which is 2^{math.log2(_nearest.BLOCK):g}"
        print_table(title, ["pairs", "time", "peak memory"], block_rows(*data))
        return
    header = ["job", "ours", "peer", "peer's time", "ratio", "target"]
    print_table(f"{SCENES} scenes, with {sizes}", header, cpu_rows())
    header = [
        "job, with building the truth",
        "usual",
        "ten times the scenes",
        "ten times the points",
    ]
    print_table("Time and peak memory beyond the inputs", header, scale_rows())


if __name__ == "__main__":
    main()
