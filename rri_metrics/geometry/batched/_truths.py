"""The truths of a batch of scenes: one padded tensor, or a list of references."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rri_metrics._inputs import move, widen
from rri_metrics.geometry._arrays import to_numpy
from rri_metrics.geometry._fit import Fit, errors_between
from rri_metrics.geometry._mesh import Mesh
from rri_metrics.geometry._reference import Reference
from rri_metrics.geometry.batched._clouds import (
    as_clouds,
    check_truth_count,
    float_type,
    for_every_scene,
    is_finite,
    replaced,
)
from rri_metrics.geometry.batched._nearest import SceneTree, nearest_in_blocks


class CloudTruths:
    """True points `[B, M, 3]`, on any device. They are never changed in place."""

    def __init__(self, clouds: Tensor, squared: bool) -> None:
        self.device, self.dtype, self._squared = clouds.device, float_type(clouds.dtype), squared
        self._is_true = is_finite(clouds)
        self._points = widen(clouds).where(self._is_true[..., None], 0.0)
        self._trees: list[SceneTree | None] = [None] * len(clouds)  # built by the first search

    def blank(self) -> Fit:
        """The fit of no points."""
        parts = self._is_true.sum(1)
        nearest = torch.zeros_like(self._points[..., 0]).masked_fill(self._is_true, math.inf)
        return Fit(torch.zeros_like(parts), widen(torch.zeros_like(parts)), nearest, parts)

    def counted(self, points: Float[Tensor, "batch n 3"]) -> Bool[Tensor, "batch n"]:
        """Which points take part in the error."""
        return is_finite(points)

    def fit(
        self, points: Float[Tensor, "batch n 3"], is_counted: Bool[Tensor, "batch n"], before: Fit
    ) -> Fit:
        """The fit of the points that count, as far as it would change `before`."""
        # A NaN would spread through the gradients.
        points = points.where(is_counted[..., None], 0.0)
        if points.is_cpu:
            to_truth, to_points = self._nearest_by_trees(points, is_counted, before)
        else:
            to_truth, to_points = nearest_in_blocks(points, is_counted, self._points, self._is_true)
        # `there` is from each point to the truth, and `back` from each true point to the points.
        there = errors_between(points, _picked(self._points, to_truth), self._squared)
        back = errors_between(self._points, _picked(points, to_points.clamp(min=0)), self._squared)
        accuracy_sum = there.where(is_counted, 0.0).sum(1)
        nearest = back.where(to_points >= 0, math.inf)
        return Fit(is_counted.sum(1), accuracy_sum, nearest, before.parts)

    def _nearest_by_trees(
        self, points: Tensor, is_counted: Tensor, before: Fit
    ) -> tuple[Tensor, Tensor]:
        truth, is_true = to_numpy(self._points), self._is_true.numpy()
        clouds, flags = to_numpy(points), is_counted.numpy()
        known = before.known_distances(self._squared).numpy()

        def search(scene: int) -> tuple[np.ndarray, np.ndarray]:
            if (tree := self._trees[scene]) is None:
                tree = self._trees[scene] = SceneTree(truth[scene], is_true[scene])
            return tree.nearest(clouds[scene], flags[scene], known[scene])

        with ThreadPoolExecutor(threads := torch.get_num_threads()) as pool:
            spread = pool.map if threads > 1 else map
            to_truth, to_points = zip(*spread(search, range(len(clouds))), strict=True)
        return torch.from_numpy(np.stack(to_truth)), torch.from_numpy(np.stack(to_points))

    def replaced(self, mask: Bool[Tensor, " batch"], truth: object) -> "CloudTruths":
        """With a new truth for the scenes of `mask`."""
        if references_in(truth):
            raise ValueError("Expected the new `truth` to be points, like the old, got references.")
        new = for_every_scene(as_clouds("truth", truth), mask, self.device)
        other = self._with(replaced(self._with_holes(), new, move(mask, self.device), math.nan))
        if self._points.is_cpu:
            pairs = zip(mask.tolist(), self._trees, strict=True)
            other._trees = [None if is_new else tree for is_new, tree in pairs]
        return other

    def to(self, device: torch.device) -> "CloudTruths":
        return self if device == self.device else self._with(move(self._with_holes(), device))

    def _with_holes(self) -> Tensor:
        return self._points.where(self._is_true[..., None], math.nan)

    def _with(self, clouds: Tensor) -> "CloudTruths":
        other = CloudTruths(clouds, self._squared)
        other.dtype = self.dtype
        return other


def _picked(
    clouds: Float[Tensor, "batch n 3"], indices: Int64[Tensor, "batch m"]
) -> Float[Tensor, "batch m 3"]:
    """As `gather`, but by whole rows, which is quicker."""
    starts = torch.arange(len(clouds), device=clouds.device)[:, None] * clouds.shape[1]
    rows = clouds.flatten(0, 1).index_select(0, (indices + starts).flatten())
    return rows.reshape(*indices.shape, 3)


class ReferenceTruths:
    """A `ReferenceSurface` or a `ReferenceCloud` for each scene, used like `CloudTruths`."""

    device, dtype = torch.device("cpu"), torch.float32  # The points alone decide the result's type.

    def __init__(self, references: Sequence[Reference], squared: bool) -> None:
        if any(own._squared != squared for own in references):
            raise ValueError(
                f"Expected references made with `squared={squared}`, got one with "
                f"`squared={not squared}`. Pass the same to both."
            )
        self._references, self._squared = references, squared

    def blank(self) -> Fit:
        return _stacked([own._blank() for own in self._references])

    def counted(self, points: Float[Tensor, "batch n 3"]) -> Bool[Tensor, "batch n"]:
        pairs = zip(self._references, to_numpy(points), strict=True)
        return torch.from_numpy(np.stack([own._is_counted(cloud) for own, cloud in pairs]))

    def fit(
        self, points: Float[Tensor, "batch n 3"], is_counted: Bool[Tensor, "batch n"], before: Fit
    ) -> Fit:
        fits, known = [], before.known_distances(self._squared).numpy()
        for scene, (own, cloud) in enumerate(zip(self._references, points, strict=True)):
            local = own._local(cloud[is_counted[scene]])
            fits.append(own._measure([local], known[scene, : own._parts])[0].fit)
        return _stacked(fits)

    def replaced(self, mask: Bool[Tensor, " batch"], truth: object) -> "ReferenceTruths":
        if not (new := references_in(truth)):
            raise ValueError("Expected the new `truth` to be a list of references, like the old.")
        check_truth_count(len(new), mask)
        references, scenes = list(self._references), np.flatnonzero(mask.tolist())
        for order, scene in enumerate(scenes):
            references[scene] = new[scene if len(new) == len(mask) else order]
        return ReferenceTruths(references, self._squared)

    def to(self, device: torch.device) -> "ReferenceTruths":
        if device.type != "cpu":
            raise ValueError(
                f"Expected the CPU for a list of references, got {device}. For an accelerator, "
                "give the truth as points, such as those of `sample_points`."
            )
        return self


def _stacked(fits: list[Fit]) -> Fit:
    points, accuracy_sums, nearest, parts = zip(*fits, strict=True)
    padded = pad_sequence(list(nearest), batch_first=True)
    return Fit(torch.stack(points), torch.stack(accuracy_sums), padded, torch.stack(parts))


def references_in(truth: object) -> list[Reference]:
    """The references of a list of them, and none for anything else."""
    if isinstance(truth, Reference):
        raise ValueError("Expected `truth` to be a list with a reference for each scene, got one.")
    items = list(truth) if isinstance(truth, list | tuple) else []
    if any(isinstance(own, Mesh) for own in items):
        raise ValueError(
            "Expected `truth` to hold references or points, got a Mesh. Pass "
            "`ReferenceSurface(*mesh)`, or `sample_points(mesh, count)`."
        )
    references = [own for own in items if isinstance(own, Reference)]
    if 0 < len(references) < len(items):
        raise ValueError("Expected `truth` to hold only references or only points, got both.")
    return references


def as_truths(truth: object, squared: bool) -> CloudTruths | ReferenceTruths:
    if references := references_in(truth):
        return ReferenceTruths(references, squared)
    return CloudTruths(as_clouds("truth", truth), squared)
