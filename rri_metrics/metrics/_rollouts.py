"""The policy comparison numbers of selected-action rollouts."""

from typing import Any

from jaxtyping import Float32
from torch import Tensor

from rri_metrics._inputs import TensorLike
from rri_metrics._options import non_negative
from rri_metrics._state import Moments, MomentsMetric, RowSamples
from rri_metrics.functional._rollouts import DEFAULT_RRI_EPSILON, check_rollouts, summary_rows

_KEYS = ("return_h", "endpoint_gain", "endpoint_log_gain", "valid_steps", "valid_endpoint_rate")


def _tally(key: str, column: str, doc: str) -> Any:
    """A property that reads one of the `MomentColumns` of `key`."""

    def read(self: "SelectedRolloutMetrics") -> Float32[Tensor, ""]:
        values: Tensor = getattr(self._state.columns, column)
        return values[_KEYS.index(key)].float()

    return property(read, doc=doc)


class SelectedRolloutMetrics(MomentsMetric):
    r"""Mean return and endpoint gains of rollouts. Each trajectory weighs the same.

    `compute()` gives `return_h`, `endpoint_gain` and `endpoint_log_gain`, each over the
    trajectories where it is finite, and `valid_steps` and `valid_endpoint_rate` over all of them.
    `describe()` counts those without a value as `nonfinite`.

    Args:
        gamma: The discount of the return.
        eps: Added to the errors in both gains. A trajectory with $0 \le d_0 \le$ this starts
            solved: it has no return and no gains, and its endpoints are not valid.
        min_initial_error: Likewise for $0 \le d_0 <$ this.
        **metric_kwargs: The keywords of `torchmetrics.Metric`.

    Example:
        >>> metric = SelectedRolloutMetrics()
        >>> metric.update([[0.5, 0.25], [0.25, 0.0]], [4.0, 4.0], [1.0, 3.0], [[1, 1], [1, 0]])
        >>> metric.compute()["endpoint_gain"], metric.compute()["valid_steps"]
        (tensor(0.5000), tensor(1.5000))
    """

    _kind = "selected_rollouts"
    _finite_only = True
    gamma: float
    eps: float
    min_initial_error: float

    def __init__(
        self,
        gamma: float = 1.0,
        eps: float = DEFAULT_RRI_EPSILON,
        *,
        min_initial_error: float = 0.0,
        **metric_kwargs: Any,
    ) -> None:
        options = {"gamma": gamma, "eps": eps, "min_initial_error": min_initial_error}
        options = {name: non_negative(name, value) for name, value in options.items()}
        super().__init__(Moments.empty(_KEYS), options, **metric_kwargs)

    def update(
        self,
        rewards: TensorLike,
        initial_error: TensorLike,
        final_error: TensorLike,
        valid_mask: TensorLike | None = None,
    ) -> None:
        """Add a batch of trajectories. B and H may change between calls, and may be 0.

        Args:
            rewards: `[B, H]`, or `[H]` for one trajectory.
            initial_error: $d_0$: `[B]`, `[B, 1]`, or one scalar for all.
            final_error: $d_H$, likewise.
            valid_mask: The shape of `rewards`; nonzero is valid.
        """
        # This queues a checked copy. `_samples` later gets many such batches joined into one.
        self._stage_checked(check_rollouts, rewards, initial_error, final_error, valid_mask, axes=2)

    def _samples(
        self, _: None, rewards: Tensor, initial: Tensor, final: Tensor, mask: Tensor | None
    ) -> list[RowSamples]:
        """The formula: each trajectory's value under each key. The base class averages them."""
        options = self.gamma, self.eps, self.min_initial_error
        return [RowSamples(_KEYS, summary_rows(rewards, initial, final, mask, *options))]

    # The sums and counts behind the means, read-only.
    return_total = _tally("return_h", "total", "Sum of the finite returns.")
    return_count = _tally("return_h", "size", "Number of finite returns.")
    endpoint_gain_total = _tally("endpoint_gain", "total", "Sum of the finite gains.")
    endpoint_gain_count = _tally("endpoint_gain", "size", "Number of finite gains.")
    endpoint_log_gain_total = _tally("endpoint_log_gain", "total", "Sum of the finite log gains.")
    endpoint_log_gain_count = _tally("endpoint_log_gain", "size", "Number of finite log gains.")
    valid_steps_total = _tally("valid_steps", "total", "Number of valid steps.")
    rollout_count = _tally("valid_steps", "size", "Number of trajectories.")
    valid_endpoint_count = _tally("valid_endpoint_rate", "total", "Number of valid endpoints.")
