"""Means by name."""

from collections.abc import Mapping
from typing import Any

from rri_metrics._inputs import TensorLike, masked_samples, named_items
from rri_metrics._state import Moments, MomentsMetric


class ScalarMetrics(MomentsMetric):
    """The mean of the values under each name. Ranks may see different names.

    A non-finite value does not hide: the mean is then what a list would give, and `describe()` has
    the statistics of the finite ones. `reset()` forgets the names too.

    Args:
        **metric_kwargs: The keywords of `torchmetrics.Metric`.

    Example:
        >>> metric = ScalarMetrics()
        >>> metric.update({"loss": [1.0, 2.0], "entropy": 0.5})
        >>> metric.compute()
        {'loss': tensor(1.5000), 'entropy': tensor(0.5000)}
    """

    _kind = "scalars"

    def __init__(self, **metric_kwargs: Any) -> None:
        super().__init__(Moments.empty(), **metric_kwargs)

    def update(
        self, values: Mapping[str, TensorLike], valid_mask: TensorLike | None = None
    ) -> None:
        """Add samples; a tensor of n elements is n of them. A mask has the shape of every value."""
        named = named_items("values", values)
        self._stage_samples((name, *masked_samples(name, x, valid_mask)) for name, x in named)
