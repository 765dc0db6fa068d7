"""Time and memory of the geometry jobs, also at ten times the points and faces."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.geometry import FACES, NEW, POINTS, SAME, VIEWS, incremental, mesh, offered, views
from benchmarks.geometry_parts import THRESHOLDS, grown, in_new_process
from benchmarks.measure import duration, peak_megabytes, print_table
from rri_metrics.geometry import Camera, Mesh, ReferenceSurface
from rri_metrics.geometry.protocols import nice_slam

Job = Callable[[Mesh], object]


def rollout(kind: str, scale: int) -> Job:
    offers = list(offered(kind, scale * POINTS))
    return lambda truth: list(incremental(*truth, iter(offers)))


def history(scale: int) -> Job:
    clouds = views(0, VIEWS + 1, scale * POINTS)
    options = {"thresholds": THRESHOLDS, "voxel_size": 0.01 / scale**0.5}
    return lambda truth: grown(ReferenceSurface(*truth), clouds, **options).history()


def protocol(scale: int) -> Job:
    """Larger by area, not denser: a building instead of a room."""

    def job(truth: Mesh) -> object:
        vertices = scale**0.5 * truth.vertices
        moved = Mesh(vertices + np.array([0.01, 0, 0]), truth.faces)
        return nice_slam(moved, Mesh(vertices, truth.faces), samples=scale * 200_000, align=False)

    return job


def render(scale: int) -> Job:
    camera = Camera.look_at(
        [2, 1, 1], [0, 0, 0], width=round(320 * scale**0.5), height=round(240 * scale**0.5)
    )
    return lambda truth: ReferenceSurface(*truth).render(camera)


def per_face(scale: int) -> Job:
    cloud = np.concatenate(views(0, 3, scale * POINTS))
    return lambda truth: ReferenceSurface(*truth, completeness="per_face").error(cloud)


JOBS: dict[str, Callable[[int], Job]] = {
    f"greedy rollout, candidates {SAME}": partial(rollout, SAME),
    f"greedy rollout, candidates {NEW}": partial(rollout, NEW),
    f"`history` of {VIEWS + 1} views, with voxels": history,
    "`nice_slam`, 200,000 samples, not aligned": protocol,
    "`render`, 320 x 240": render,
    "`per_face`, three views": per_face,
}


def cost(name: str, scale: int) -> str:
    job = JOBS[name](scale)
    before = peak_megabytes()
    truth = Mesh(*mesh(scale * FACES))
    start = time.perf_counter()
    job(truth)
    return f"{duration(time.perf_counter() - start)}, {peak_megabytes() - before:.0f} MB"


def main() -> None:
    print_table(
        f"Time and peak memory beyond the views, at {FACES:,} faces and views of {POINTS:,}",
        ["job, with building the reference", "usual size", "ten times the points and faces"],
        ([name, *(in_new_process(1, cost, name, scale) for scale in (1, 10))] for name in JOBS),
    )


if __name__ == "__main__":
    main()
