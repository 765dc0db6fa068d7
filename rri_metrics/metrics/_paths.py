"""What a planner's views cost in travel."""

from typing import Any

from torch import Tensor

from rri_metrics._inputs import TensorLike, widen
from rri_metrics.functional._paths import check_paths, moves
from rri_metrics.metrics._samples import SampleMetrics


class PathMetrics(SampleMetrics):
    """The mean `path_length` and `longest_move` of camera paths.

    A path goes straight from each valid position to the next valid one. A position that holds a
    NaN is absent, and so is a path without any valid position.

    Args:
        **metric_kwargs: The keywords of `torchmetrics.Metric`.

    Example:
        >>> PathMetrics()([[0, 0, 0], [3, 4, 0], [3, 4, 1]])
        {'path_length': tensor(6.), 'longest_move': tensor(5.)}
    """

    def __init__(self, **metric_kwargs: Any) -> None:
        super().__init__(["path_length", "longest_move"], kind="camera_paths", **metric_kwargs)

    def update(self, positions: TensorLike, valid_mask: TensorLike | None = None) -> None:
        """Add paths `[B, H + 1, 3]`, or one `[H + 1, 3]`. The mask lacks the last axis."""
        super().update(positions=positions, valid_mask=valid_mask)

    def measure(
        self, positions: TensorLike, valid_mask: TensorLike | None = None
    ) -> dict[str, tuple[Tensor, Tensor]]:
        """For each key, its value for each path and whether that exists."""
        points, valid = check_paths(positions, valid_mask)
        each, exists = moves(widen(points), valid), valid.any(-1)
        return {"path_length": (each.sum(-1), exists), "longest_move": (each.amax(-1), exists)}
