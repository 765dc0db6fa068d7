"""Two threads, `history`, `nice_slam`, `render` and `per_face`, each beside its alternative."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import igl
import numpy as np
import torch
import trimesh
from scipy.spatial import KDTree

from benchmarks.geometry import CANDIDATES, FACES, POINTS, VIEWS, mesh, views
from benchmarks.measure import best_times, duration, print_table
from rri_metrics.geometry import Camera, Mesh, Reconstruction, ReferenceSurface
from rri_metrics.geometry.protocols import nice_slam

THRESHOLDS = (0.005, 0.01, 0.02, 0.05, 0.1)


def use_threads(threads: int) -> None:
    os.environ["IGL_NUM_THREADS"] = str(threads)
    torch.set_num_threads(threads)


def in_new_process(threads: int, function: Callable[..., Any], *args: Any) -> Any:
    """libigl reads its number of threads once, and a process has only one peak of memory."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.geometry"])
    with ProcessPoolExecutor(1, context, use_threads, (threads,)) as pool:
        return pool.submit(function, *args).result()


def scoring_time() -> float:
    surface, first = ReferenceSurface(*mesh(FACES)), np.concatenate(views(0, 3, POINTS))
    candidates = views(1, CANDIDATES, POINTS)
    reconstructions = [Reconstruction(surface, first) for _ in range(7)]
    return best_times(lambda: reconstructions.pop().score(candidates))[0]


def threads() -> list[str]:
    one, two = (in_new_process(count, scoring_time) for count in (1, 2))
    return row(f"`score` of {CANDIDATES} new views on two threads", two, "one thread", one)


def grown(surface: ReferenceSurface, clouds: list[np.ndarray], **options: Any) -> Reconstruction:
    reconstruction = Reconstruction(surface, clouds[0], **options)
    for cloud in clouds[1:]:
        reconstruction.add(cloud)
    return reconstruction


def history() -> list[str]:
    surface, clouds = ReferenceSurface(*mesh(FACES)), views(0, VIEWS + 1, POINTS)
    ours, errors = best_times(
        lambda: grown(surface, clouds, thresholds=THRESHOLDS).history(),
        lambda: grown(surface, clouds).errors,
    )
    ratio = f"{ours / errors:.2f} times the cost"
    job = "`history` with five thresholds"
    return [job, duration(ours), "`errors` alone", duration(errors), ratio, "at most 1.3"]


def usual_script(prediction: Mesh, truth: Mesh) -> list[float]:
    """Samples by trimesh, then one query on a default tree for each score."""
    predicted, true = (
        trimesh.sample.sample_surface(trimesh.Trimesh(*side, process=False), 200_000, seed=seed)[0]
        for seed, side in enumerate((prediction, truth))
    )
    return [
        100 * KDTree(true).query(predicted)[0].mean(),
        100 * KDTree(predicted).query(true)[0].mean(),
        100 * np.mean(KDTree(predicted).query(true)[0] < 0.05),
    ]


def protocol(shift: float) -> list[str]:
    truth = Mesh(*mesh(FACES))
    prediction = Mesh(truth.vertices + np.array([shift, 0, 0]), truth.faces)
    found: dict[str, Any] = {}
    ours, theirs = best_times(
        lambda: found.update(ours=list(nice_slam(prediction, truth, align=False).values())),
        lambda: found.update(theirs=usual_script(prediction, truth)),
        rounds=5,
    )
    np.testing.assert_allclose(found["ours"], found["theirs"], rtol=0.01)
    job = f"`nice_slam` of a mesh that is {100 * shift:g} cm off, not aligned"
    return row(job, ours, "the usual script", theirs, "3x")


def alignment() -> list[str]:
    truth = Mesh(*mesh(FACES))
    job = partial(nice_slam, Mesh(truth.vertices + np.array([0.06, 0, 0]), truth.faces), truth)
    ours, without = best_times(job, partial(job, align=False), rounds=3)
    return row("`nice_slam` of a mesh that is 6 cm off, aligned", ours, "not aligned", without)


def render() -> list[str]:
    vertices, faces = mesh(FACES)
    surface, tree = ReferenceSurface(vertices, faces), igl.AABB()
    tree.init(vertices, faces)
    camera = Camera.look_at([2, 1, 1], [0, 0, 0], width=320, height=240)
    eyes = np.tile(camera.pose[:3, 3], (320 * 240, 1))
    rays = camera.unproject(np.ones((240, 320))).numpy() - eyes
    bare = partial(tree.intersect_ray_first, vertices, faces, eyes, rays)
    ours, theirs = best_times(lambda: surface.render(camera), bare)
    return row("`render`, per ray", ours / len(rays), "libigl's bare call", theirs / len(rays))


def per_face(faces: int, points: int) -> list[str]:
    """The peer is timed on 50 faces, and scaled to all."""
    (vertices, indices), cloud = mesh(faces), np.concatenate(views(0, 3, points // 3))
    surface = ReferenceSurface(vertices, indices, completeness="per_face")

    def every_pair() -> list[float]:
        squared = partial(igl.point_mesh_squared_distance, cloud, vertices)
        return [squared(face[None])[0].min() ** 0.5 for face in indices[:50]]

    np.testing.assert_allclose(surface.distances(cloud).to_points[:50], every_pair(), atol=1e-9)
    ours, theirs = best_times(lambda: surface.error(cloud), every_pair, rounds=3)
    job = f"`per_face` error of {len(cloud):,} points on {len(indices):,} faces"
    return row(job, ours, "every pair, by libigl (from 50 faces)", theirs / 50 * len(indices))


def row(job: str, ours: float, peer: str, theirs: float, target: str = "") -> list[str]:
    return [job, duration(ours), peer, duration(theirs), f"{theirs / ours:.1f}x", target]


def main() -> None:
    use_threads(1)
    jobs = [threads, history, partial(protocol, 0.01), partial(protocol, 0.06), alignment, render]
    jobs += [partial(per_face, FACES, 15_000), partial(per_face, 100, 150_000)]
    print_table(
        f"Geometry on {FACES:,} faces, with views of {POINTS:,} points",
        ["job", "ours", "peer", "peer's time", "ratio", "target"],
        (job() for job in jobs),
    )


if __name__ == "__main__":
    main()
