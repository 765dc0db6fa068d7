"""The error of a cloud in each scene, at once or as it grows view by view."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float, Int64
from torch import Tensor

from rri_metrics._inputs import TensorLike, as_tensor, move, widen, wrong_shape
from rri_metrics._typing import Self
from rri_metrics.geometry._fit import Fit, fingerprints, view_gain
from rri_metrics.geometry._results import SurfaceError, ViewGain
from rri_metrics.geometry.batched._clouds import (
    as_clouds,
    as_scene_mask,
    float_type,
    on_device_of_truth,
    replaced,
)
from rri_metrics.geometry.batched._truths import CloudTruths, as_truths

RECENT = 256  # how many of a scene's views are remembered, to know a repeat


def chamfer_distance(
    points: TensorLike, truth: TensorLike, *, squared: bool = True
) -> SurfaceError:
    """Each scene's accuracy and completeness, and their sum: the Chamfer distance.

    Accuracy is the mean distance from the points to the truth, and completeness the mean distance
    back. Gradients reach the points, and a truth that is a tensor.

    Args:
        points: `[B, N, 3]`, or a list of clouds of any sizes. What is not finite is left out.
        truth: Likewise, or a list of B `ReferenceSurface`s or `ReferenceCloud`s, on the CPU.
        squared: Whether the distances are squared. References must have been made with the same.

    Returns:
        `accuracy`, `completeness` and `total`, each `[B]`; NaN where a side has no point.

    Examples:
        >>> chamfer_distance([[[0, 0, 1.0]]], [[[0, 0, 0], [0, 0, 3]]]).total.tolist()
        [3.5]
    """
    truths = as_truths(truth, squared)
    clouds = as_clouds("points", points, len(truths.blank().parts))
    if isinstance(truths, CloudTruths) and not clouds.is_cpu:
        truths = truths.to(clouds.device)
    dtype = float_type(clouds.dtype, truths.dtype)
    clouds, blank = widen(on_device_of_truth("points", clouds, truths.device)), truths.blank()
    fit = blank.merge(truths.fit(clouds, truths.counted(clouds), blank))
    return SurfaceError(*(own.to(dtype) for own in fit.error()))


class SceneHistory(NamedTuple):
    """What each scene remembers beside its fit."""

    error: Float[Tensor, " batch"]  # NaN before the first point
    first_error: Float[Tensor, " batch"]
    recent: Int64[Tensor, "batch recent"]  # the fingerprints of the last views that added points


class Reconstructions:
    """A growing cloud in each of B scenes, and what each view earns.

    Every error equals `chamfer_distance` of the scene's points so far, but only new points are
    measured, and none is kept. A view that repeats one of its scene's last 256, point for point in
    any order, adds nothing.

    With gradients on, results depend on all the views since the last `reset()` or `detach()`, whose
    graph is kept. A scene whose truth has no point gets NaN.

    Args:
        truth: `[B, M, 3]` or a list of clouds, on the device to work on. Or a list of B
            `ReferenceSurface`s or `ReferenceCloud`s, on the CPU.
        squared: Whether the distances are squared. References must have been made with the same.

    Examples:
        >>> scenes = Reconstructions([[[0, 0, 0], [4, 0, 0]]])
        >>> [own.tolist() for own in scenes.add([[[0, 0, 0]]])]
        [[8.0], [0.0], [0.0]]
        >>> scenes.add([[[3, 0, 0]]]).gain.tolist()
        [0.875]
    """

    def __init__(self, truth: TensorLike, *, squared: bool = True) -> None:
        self._truths = as_truths(truth, squared)
        self._squared = squared
        self._fit = self._truths.blank()
        self._history = _no_history(self._fit)

    def add(self, points: TensorLike) -> ViewGain:
        """Commit a view to each scene.

        Args:
            points: `[B, N, 3]`, or a list of clouds. A scene without a view gets only NaN.

        Returns:
            `error`, `rri` and `gain`, each `[B]`. `gain` is the reward to use. A scene's first
                view with points has an RRI and a gain of 0, and so has an empty or repeated view.
        """
        clouds = as_clouds("points", points, len(self._fit.parts))
        earned, self._fit, self._history = self._after("points", clouds)
        return earned

    def score(self, candidates: TensorLike) -> ViewGain:
        """What `add` would give for each of K views `[B, K, N, 3]`, as `[B, K]`. None is added."""
        views, scenes = as_tensor("candidates", candidates), len(self._fit.parts)
        if views.ndim != 4 or len(views) != scenes or not views.shape[1] or views.shape[3] != 3:
            raise wrong_shape("candidates", f"[{scenes}, K, N, 3] with K above 0", views)
        each = (as_clouds("candidates", own) for own in views.unbind(1))
        earned = [self._after("candidates", clouds)[0] for clouds in each]
        return ViewGain(*(torch.stack(own, dim=1) for own in zip(*earned, strict=True)))

    def reset(self, mask: TensorLike | None = None, truth: TensorLike | None = None) -> None:
        """Empty some scenes, or all. With a mask, the autograd graph stays; see `detach`.

        Args:
            mask: `[B]`, true for the scenes that are done. By default all are.
            truth: New truths of the kind given at first, of any size: one for each scene that is
                reset, in their order, or B of which only theirs are used. If a mask on an
                accelerator does not fit their number, those scenes get NaN.
        """
        truths = self._truths
        if mask is None:
            if truth is not None:
                truths = as_truths(truth, self._squared).to(truths.device)
            fit = truths.blank()
            history = _no_history(fit)
        else:
            done = as_scene_mask(mask, len(self._fit.parts))
            if truth is not None and not (done.is_cpu and not done.any()):
                truths = truths.replaced(done, truth)
            done, blank = move(done, truths.device), truths.blank()
            fit = Fit(*(replaced(*pair, done) for pair in zip(self._fit, blank, strict=True)))
            # The longest truth may be gone.
            fit = fit._replace(nearest=fit.nearest[:, : blank.nearest.shape[1]])
            pairs = zip(self._history, _no_history(blank), strict=True)
            history = SceneHistory(*(replaced(*pair, done) for pair in pairs))
        self._truths, self._fit, self._history = truths, fit, history

    def detach(self) -> Self:
        """Let go of the autograd graph, in place: the views so far stay, as constants.

        Call it after each backward pass while episodes go on, as for a recurrent network's state.
        """
        self._fit = Fit(*(own.detach() for own in self._fit))
        self._history = SceneHistory(*(own.detach() for own in self._history))
        return self

    def to(self, device: torch.device | str) -> Self:
        """Move the truths and the state, in place."""
        truths = self._truths.to(torch.empty(0, device=device).device)
        fit = Fit(*(move(own, truths.device) for own in self._fit))
        history = SceneHistory(*(move(own, truths.device) for own in self._history))
        self._truths, self._fit, self._history = truths, fit, history
        return self

    def _after(self, name: str, clouds: Tensor) -> tuple[ViewGain, Fit, SceneHistory]:
        """What a view earns, and the state after it."""
        before, first, recent = self._history
        dtype = float_type(clouds.dtype, self._truths.dtype)
        clouds = widen(on_device_of_truth(name, clouds, self._truths.device))
        is_counted = self._truths.counted(clouds)
        hashes = fingerprints(clouds, is_counted)[:, None]
        is_new = is_counted.any(1) & (recent != hashes).all(1)

        fit = self._fit.merge(self._truths.fit(clouds, is_counted & is_new[:, None], self._fit))
        error = fit.error().total.where(is_new, before)
        first = error.where(before.isnan(), first)
        recent = torch.cat([hashes, recent[:, :-1]], dim=1).where(is_new[:, None], recent)
        earned = (own.where(fit.parts > 0, math.nan) for own in view_gain(before, error, first))
        return ViewGain(*(own.to(dtype) for own in earned)), fit, SceneHistory(error, first, recent)


def _no_history(blank: Fit) -> SceneHistory:
    unknown = torch.full_like(blank.accuracy_sum, math.nan)
    return SceneHistory(unknown, unknown, blank.parts.new_zeros(len(unknown), RECENT))
