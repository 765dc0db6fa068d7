"""Random batches, and their scores by plain loops."""

import math

import numpy as np
import torch
from scipy.spatial.distance import cdist


def batch(seed, *shape, holes=0.2):
    """float64 clouds of `shape` points, in which some have a NaN or an infinity."""
    generator = np.random.default_rng(seed)
    points = generator.normal(size=(*shape, 3))
    is_hole = generator.random(points.shape) < holes / 3
    points[is_hole] = generator.choice([math.nan, math.inf], is_hole.sum())
    return torch.from_numpy(points)


def finite(cloud):
    cloud = cloud.detach().cpu().double().numpy()
    return cloud[np.isfinite(cloud).all(axis=1)]


def chamfer(points, truth, squared=True):
    distances = cdist(finite(points), finite(truth)) ** (1 + squared)
    if not distances.size:
        return [math.nan] * 3
    there, back = distances.min(axis=1).mean(), distances.min(axis=0).mean()
    return [there, back, there + back]


def close(found, expected, rtol=1e-9, atol=1e-12):
    found = found if isinstance(found, torch.Tensor) else torch.stack(tuple(found), dim=-1)
    np.testing.assert_allclose(found.detach().cpu(), expected, rtol=rtol, atol=atol)
