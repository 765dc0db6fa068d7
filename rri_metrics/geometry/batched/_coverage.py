"""The share of the truth's voxels that each scene's views have hit."""

import math
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rri_metrics._inputs import TensorLike, move, widen
from rri_metrics._typing import Self
from rri_metrics.geometry._arrays import positive
from rri_metrics.geometry._results import CoverageGain
from rri_metrics.geometry.batched._clouds import (
    as_clouds,
    as_scene_mask,
    float_type,
    for_every_scene,
    is_finite,
    on_device_of_truth,
    padded,
    replaced,
)
from rri_metrics.geometry.batched._truths import references_in

MOST_CELLS = 100_000  # along each axis
NO_CELL = 2**62  # the key of padding, above all others


class TrueCells(NamedTuple):
    """Each scene's cells that hold a true point. Only these are stored, never a whole grid."""

    lowest: Float[Tensor, "batch 1 3"]  # the corner of the box around them
    keys: Int64[Tensor, "batch slots"]  # rising, with padding at the end
    total: Int64[Tensor, " batch"]


class VoxelCoverage:
    """The share of the truth's cells `floor(p / size)` that hold a point, in each of B scenes.

    This is GenNBV's coverage, and its gain is that paper's reward. Counts have no gradient. Memory
    grows with the true points, not with the grid or the views.

    Args:
        truth: `[B, M, 3]` or a list of clouds, on the device to work on. Of a list of references,
            the samples are taken. They must be dense enough to fall into every cell of the surface.
            A scene without a true point gets NaN.
        size: The side of a cell. A surface that lies on a wall between cells, as a floor at z = 0
            does, loses the points that rounding or noise puts behind it. Shift such a scene, both
            its truth and its points, by half a cell.

    Raises:
        ValueError: If a truth spans more than 100,000 cells along an axis. On an accelerator,
            which no call waits for, that scene gets NaN instead.

    Examples:
        >>> voxels = VoxelCoverage([[[0, 0, 0], [1, 0, 0], [2, 0, 0], [3, 0, 0]]], size=1)
        >>> voxels.add([[[0.5, 0.5, 0.5], [9, 9, 9]]]).coverage.tolist()
        [0.25]
    """

    def __init__(self, truth: TensorLike, size: float) -> None:
        self._size = positive("size", size)
        clouds, self._dtype = _true_points(truth)
        self._cells = _true_cells(clouds, self._size)
        self._seen = _nothing_seen(self._cells)

    def add(self, points: TensorLike) -> CoverageGain:
        """Commit a view to each scene.

        Args:
            points: `[B, N, 3]`, or a list of clouds. A scene without a view gets only NaN.

        Returns:
            `coverage`, from 0 to 1, and its `gain`, each `[B]`. The first view's gain is its whole
                coverage, so the gains sum to the last coverage.
        """
        lowest, true_keys, count = self._cells
        clouds = on_device_of_truth("points", as_clouds("points", points, len(count)), count.device)
        keys = _keys(_cells(clouds, self._size).sub_(lowest))
        if keys.is_cpu:
            keys = _each_once(keys)
        slots = torch.searchsorted(true_keys, keys)
        # The last slot is always padding, so every search ends inside, and misses can go there.
        slots = slots.where(true_keys.gather(1, slots) == keys, true_keys.shape[1] - 1)
        seen = self._seen.scatter(1, slots, True)
        seen[:, -1].fill_(False)
        before, after = self._seen.sum(1), seen.sum(1)
        self._seen = seen
        dtype = float_type(clouds.dtype, self._dtype)
        return CoverageGain(*((widen(own) / count).to(dtype) for own in (after, after - before)))

    def reset(self, mask: TensorLike | None = None, truth: TensorLike | None = None) -> None:
        """Empty some scenes, or all. The arguments are those of `Reconstructions.reset`."""
        cells, device = self._cells, self._seen.device
        if mask is None:
            if truth is not None:
                cells = _true_cells(move(_true_points(truth)[0], device), self._size)
            seen = _nothing_seen(cells)
        else:
            done = as_scene_mask(mask, len(self._seen))
            if truth is not None and not (done.is_cpu and not done.any()):
                clouds = for_every_scene(_true_points(truth)[0], done, device)
                done = move(done, device)
                new = _true_cells(clouds.where(done[:, None, None], math.nan), self._size)
                pairs = zip(cells, new, strict=True)
                cells = TrueCells(*(replaced(*pair, done, NO_CELL) for pair in pairs))
            seen = replaced(self._seen, _nothing_seen(cells), move(done, device))
        self._cells, self._seen = cells, seen

    def to(self, device: torch.device | str) -> Self:
        """Move the truths and the state, in place."""
        device = torch.device(device)
        cells = TrueCells(*(move(own, device) for own in self._cells))
        self._cells, self._seen = cells, move(self._seen, device)
        return self


def _true_points(truth: object) -> tuple[Tensor, torch.dtype]:
    """The points, and their say in the type of the results."""
    if references := references_in(truth):
        return as_clouds("truth", [own._samples + own._centre for own in references]), torch.float32
    clouds = as_clouds("truth", truth)
    return clouds, clouds.dtype


def _true_cells(clouds: Tensor, size: float) -> TrueCells:
    cells, is_true = _cells(clouds, size), is_finite(clouds)
    lowest = cells.where(is_true[..., None], math.inf).amin(1, keepdim=True)
    spans = (cells - lowest).where(is_true[..., None], 0.0).amax((1, 2)) + 1
    fits = spans <= MOST_CELLS
    if clouds.is_cpu and not fits.all():
        raise ValueError(
            f"Expected a truth of at most {MOST_CELLS:,} cells along each axis, got "
            f"{spans.max():,.0f} with `size={size}`. Are both in the same unit?"
        )
    keys = _keys(cells - lowest).where(is_true & fits[:, None], NO_CELL).sort(1).values
    keys = padded(keys, keys.shape[1] + 1, NO_CELL)
    keys = keys.where(keys != keys.roll(1, 1), NO_CELL).sort(1).values  # each cell once
    count = (keys != NO_CELL).sum(1)
    if keys.is_cpu:  # A shorter search is quicker.
        keys = keys[:, : int(count.max()) + 1].contiguous()
    return TrueCells(lowest, keys, count)


def _nothing_seen(cells: TrueCells) -> Bool[Tensor, "batch slots"]:
    return torch.zeros_like(cells.keys, dtype=torch.bool)


def _cells(points: Tensor, size: float) -> Float[Tensor, "batch n 3"]:
    points = widen(points.detach())
    # CUDA would multiply by the inverse of a plain number, and put a point on a wall elsewhere.
    return (points / points.new_full((1,), size)).floor_()


def _keys(cells: Float[Tensor, "batch n 3"]) -> Int64[Tensor, "batch n"]:
    """A number for each cell. Holes and cells outside the box get one that no true cell has."""
    x, y, z = cells.nan_to_num_(-1.0).clamp_(-1, MOST_CELLS).long().unbind(2)
    side = MOST_CELLS + 2
    return z.add(y, alpha=side).add_(x, alpha=side**2)


def _each_once(keys: Int64[Tensor, "batch n"]) -> Int64[Tensor, "batch distinct"]:
    """Few keys in rising order take a fraction of the search."""
    rising = torch.from_numpy(np.sort(keys.numpy()))  # NumPy's sort is several times as fast.
    rows = [torch.unique_consecutive(row) for row in rising]
    return pad_sequence(rows, batch_first=True, padding_value=-1)  # a cell outside the box
