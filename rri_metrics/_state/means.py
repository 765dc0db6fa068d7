"""The base of the metrics that report means under fixed or growing keys."""

from torch import Tensor

from rri_metrics._state.metric import MergeableMetric
from rri_metrics._state.moments import Moments
from rri_metrics._state.views import synced


class MomentsMetric(MergeableMetric[Moments]):
    """A Metric that reports the mean of the finite samples under each key."""

    def compute(self) -> dict[str, Tensor]:
        """The means, over all ranks."""
        return self._state.means()

    @synced
    def describe(self) -> dict[str, dict[str, Tensor]]:
        """For each mean, over all ranks: `count`, `mean`, `std`, `sem`, `min` and `max` of its
        finite values, and `nonfinite`, the number of the others."""
        return self._state.describe()
