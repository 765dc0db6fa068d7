"""A greedy rollout with `Reconstruction`, beside libigl and scipy called afresh on each union."""

import os
import time
from collections.abc import Iterator

import igl
import numpy as np
import torch
from scipy.spatial import ConvexHull, KDTree

from benchmarks.measure import duration, print_table
from rri_metrics.geometry import Reconstruction, ReferenceSurface

VIEWS, CANDIDATES, POINTS, FACES, SAMPLES = 10, 32, 5_000, 20_000, 20_000
SAME, NEW = "the same at each step", "new at each step"

Offers = Iterator[list[np.ndarray]]


def directions(generator: np.random.Generator, count: int) -> np.ndarray:
    points = generator.normal(size=(count, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    return points


def on_shape(rays: np.ndarray) -> np.ndarray:
    """Where rays from the origin leave a lumpy ball."""
    radii: np.ndarray = 1 + 0.2 * np.sin(4 * rays).prod(axis=1, keepdims=True)
    return np.asarray(rays * radii)


def mesh(faces: int) -> tuple[np.ndarray, np.ndarray]:
    rays = directions(np.random.default_rng(0), faces // 2 + 2)
    return on_shape(rays), ConvexHull(rays).simplices.astype(np.int64)


def views(step: int, count: int, points: int) -> list[np.ndarray]:
    """Noisy depth images, row by row, of about a sixth of the shape each."""
    generator = np.random.default_rng([1, step])
    width = round((1.25 * points) ** 0.5)
    row, column = np.divmod(np.arange(points), width)
    pixels = np.stack([2 * column / width - 1, 2 * row / row.max() - 1, np.ones(points)], axis=1)
    pixels /= np.linalg.norm(pixels, axis=1, keepdims=True)
    turns = np.linalg.qr(generator.normal(size=(count, 3, 3)))[0]
    turns *= generator.choice([-1, 1], (count, 1, 3))
    return [on_shape(pixels @ turn) + generator.normal(0, 0.002, (points, 3)) for turn in turns]


def offered(kind: str, points: int) -> Offers:
    """The first view, then the candidates of each step."""
    yield views(0, 1, points)
    for step in range(1, VIEWS + 1):
        yield views(1 if kind == SAME else step, CANDIDATES, points)


def incremental(vertices: np.ndarray, faces: np.ndarray, offers: Offers) -> Iterator[np.ndarray]:
    """The errors of the candidates at each step."""
    surface = ReferenceSurface(vertices, faces, samples=SAMPLES)
    reconstruction = Reconstruction(surface, next(offers)[0])
    for candidates in offers:
        errors = reconstruction.score(candidates).error.numpy()
        reconstruction.add(candidates[errors.argmin()])
        yield errors


def afresh(
    vertices: np.ndarray, faces: np.ndarray, samples: np.ndarray, offers: Offers
) -> Iterator[np.ndarray]:
    """The same, with one call to each library per union."""
    cloud = next(offers)[0]
    taken = {cloud.tobytes()}  # A view that was already added adds nothing.
    for candidates in offers:
        unions = [
            cloud if view.tobytes() in taken else np.concatenate([cloud, view])
            for view in candidates
        ]
        errors = np.array(
            [
                igl.point_mesh_squared_distance(union, vertices, faces)[0].mean()
                + np.mean(KDTree(union).query(samples)[0] ** 2)
                for union in unions
            ]
        )
        cloud = unions[errors.argmin()]
        taken.add(candidates[errors.argmin()].tobytes())
        yield errors


def race(kind: str) -> list[str]:
    """The two take turns step by step, and must agree on every error."""
    vertices, faces = mesh(FACES)
    surface = ReferenceSurface(vertices, faces, samples=SAMPLES)
    offers = list(offered(kind, POINTS))
    rivals = (
        incremental(vertices, faces, iter(offers)),
        afresh(vertices, faces, surface.distances([]).samples.numpy(), iter(offers)),
    )
    seconds = [0.0, 0.0]
    for _ in range(VIEWS):
        errors = []
        for index, rival in enumerate(rivals):
            start = time.perf_counter()
            errors.append(next(rival))
            seconds[index] += time.perf_counter() - start
        np.testing.assert_allclose(errors[0], errors[1], rtol=1e-9)
    return [kind, *map(duration, seconds), f"{seconds[1] / seconds[0]:.1f}x", "10x"]


def main() -> None:
    os.environ["IGL_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    print_table(
        f"Greedy rollout with candidates of {POINTS:,} points on {FACES:,} faces",
        ["candidates", "Reconstruction", "afresh on each union", "ratio", "target"],
        map(race, [SAME, NEW]),
    )


if __name__ == "__main__":
    main()
