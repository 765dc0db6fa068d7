"""Point-to-point ICP: the rigid motion that brings a cloud onto another one nearby."""

import numpy as np
import torch

from rri_metrics.geometry._arrays import PointArray
from rri_metrics.geometry._neighbours import PointSearch, spatial_order

SETTLED = 1e-6  # the change in the share of paired points, and in their distance, that ends it


def aligned(
    points: PointArray, handles: PointArray, target: PointArray, *, reach: float, rounds: int
) -> PointArray:
    """`points`, after the motion that ICP finds from `handles` to `target`.

    The handles are points that move with them, such as their mesh's vertices.

    It starts from the identity. Each round pairs every handle with its nearest target, if that is
    closer than `reach`, and takes the motion with the least squared distances between the pairs.
    """
    search, threads = PointSearch(target), torch.get_num_threads()
    handles = handles[spatial_order(handles)]
    rotation, shift, before = np.eye(3), np.zeros(3), np.full(2, np.inf)
    for _ in range(rounds):
        moved = handles @ rotation.T + shift
        distances, nearest = search.nearest(moved, reach, threads)
        if not (paired := distances < reach).any():
            break
        quality = np.array([paired.mean(), np.sqrt(np.mean(distances[paired] ** 2))])
        if (np.abs(quality - before) < SETTLED).all():
            break
        turn, step = _best_motion(moved[paired], target[nearest[paired]])
        rotation, shift, before = turn @ rotation, turn @ shift + step, quality
    return np.asarray(points @ rotation.T + shift)


def _best_motion(sources: PointArray, targets: PointArray) -> tuple[np.ndarray, np.ndarray]:
    """Kabsch's rotation, and the shift after it."""
    start, end = sources.mean(axis=0), targets.mean(axis=0)
    covariance = (targets - end).T @ (sources - start)
    # Pairs on one line, or with one target, leave a turn open. This takes the smallest.
    covariance += 1e-12 * np.sum((sources - start) ** 2) * np.eye(3)
    left, _, right = np.linalg.svd(covariance)
    rotation = left * [1, 1, np.sign(np.linalg.det(left @ right))] @ right
    return rotation, end - rotation @ start
