"""The policy comparison numbers of selected-action rollouts."""

from typing import Any

import torch
from jaxtyping import Float32
from torch import Tensor

from rri_metrics._host import on_host
from rri_metrics._inputs import TensorLike
from rri_metrics._options import non_negative
from rri_metrics._state import Moments, MomentsMetric
from rri_metrics.functional._numerics import quietly, suits_numpy
from rri_metrics.functional._rollouts import (
    DEFAULT_RRI_EPSILON,
    check_rollouts,
    sum_steps,
    sum_steps_in_numpy,
    summarize,
)

_KEYS = ("return_h", "endpoint_gain", "endpoint_log_gain", "valid_steps", "valid_endpoint_rate")
_LARGE = 2**15  # steps from which summing a batch at once beats copying it
_MANY_ROWS = 2**11  # from which torch's faster logarithm outweighs its slower calls


def _reading(key: str, column: str, doc: str) -> Any:
    def read(self: "SelectedRolloutMetrics") -> Float32[Tensor, ""]:
        values: Tensor = getattr(self._state.columns, column)
        return values[_KEYS.index(key)].float()

    return property(read, doc=doc)


class SelectedRolloutMetrics(MomentsMetric):
    r"""Mean return and endpoint gains of rollouts. Each trajectory weighs the same.

    `compute()` gives `return_h`, `endpoint_gain` and `endpoint_log_gain`, each over the
    trajectories where it is finite, and `valid_steps` and `valid_endpoint_rate` over all of them.

    Args:
        gamma: The discount of the return.
        eps: Added to the errors in both gains.
        min_initial_error: A trajectory with $0 \le d_0 <$ this has no return and no gains.
        **metric_kwargs: The keywords of `torchmetrics.Metric`.

    Example:
        >>> metric = SelectedRolloutMetrics()
        >>> metric.update([[0.5, 0.25], [0.25, 0.0]], [4.0, 4.0], [1.0, 3.0], [[1, 1], [1, 0]])
        >>> metric.compute()["endpoint_gain"], metric.compute()["valid_steps"]
        (tensor(0.5000), tensor(1.5000))
    """

    _kind = "selected_rollouts"
    gamma: float
    eps: float
    min_initial_error: float

    return_total = _reading("return_h", "total", "Sum of the finite returns.")
    return_count = _reading("return_h", "size", "Number of finite returns.")
    endpoint_gain_total = _reading("endpoint_gain", "total", "Sum of the finite gains.")
    endpoint_gain_count = _reading("endpoint_gain", "size", "Number of finite gains.")
    endpoint_log_gain_total = _reading("endpoint_log_gain", "total", "Sum of the finite log gains.")
    endpoint_log_gain_count = _reading("endpoint_log_gain", "size", "Number of finite log gains.")
    valid_steps_total = _reading("valid_steps", "total", "Number of valid steps.")
    rollout_count = _reading("valid_steps", "size", "Number of trajectories.")
    valid_endpoint_count = _reading("valid_endpoint_rate", "total", "Number of valid endpoints.")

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
        if self._store.add_if_familiar(rewards, valid_mask, initial_error, final_error):
            return
        rewards, initial, final, mask = check_rollouts(
            rewards, initial_error, final_error, valid_mask
        )
        if rewards.numel() >= _LARGE and rewards.ndim == 2 and rewards.device == self._home:
            self._store.admit([rewards.device])
            sums = self._summed(rewards if self._store.gradients else rewards.detach(), mask)
            self._stage(*sums, initial, final, label="summed")
        else:
            self._stage(rewards, mask, initial, final, single=rewards.ndim == 1)

    def _quick_forward(self, /, *args: Any, **kwargs: Any) -> dict[str, Tensor] | None:
        """Without gradients, ranks or a subclass's code, a batch needs no trial."""
        if type(self) is not SelectedRolloutMetrics or self.dist_sync_on_step:
            return None
        rewards, initial, final, mask = check_rollouts(*args, **kwargs)
        batch = rewards, mask, initial, final
        if rewards.ndim != 2 or self._home.type != "cpu" or not suits_numpy(*batch):
            return None
        self._store.admit(())
        moments = self._measure(None, *batch)
        means = moments.means()
        self._store.add(moments)
        self.__dict__["_update_count"] += 1
        return means

    def _summed(self, rewards: Tensor, mask: Tensor | None) -> tuple[Any, Any]:
        if self.gamma > 1 or not suits_numpy(rewards, mask):
            return sum_steps(rewards, mask, self.gamma)
        return quietly(sum_steps_in_numpy, on_host(rewards), on_host(mask), self.gamma)

    def _measure(self, label: str | None, /, *batch: Any) -> Moments:
        columns = (*(batch[:2] if label == "summed" else self._summed(*batch[:2])), *batch[2:])
        options = self.eps, self.min_initial_error
        if len(columns[0]) > _MANY_ROWS or not suits_numpy(*columns):
            returns, steps, initial, final = (
                torch.as_tensor(x, device=self._home).double() for x in columns
            )
            return Moments.of(_KEYS, summarize(returns, steps, initial, final, *options))
        returns, steps, initial, final = (on_host(x).astype(float, copy=False) for x in columns)
        return Moments.of(_KEYS, quietly(summarize, returns, steps, initial, final, *options))
