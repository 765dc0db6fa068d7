"""The public base of a metric that averages samples."""

import copy
import inspect
import json
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rri_metrics._inputs import as_operand, flat_samples, move, python_scalar
from rri_metrics._options import distinct_names
from rri_metrics._state import Moments, MomentsMetric, different

_NUMBERS = (int, float, np.number, np.bool_)


class SampleMetrics(MomentsMetric):
    """A metric of your own: write `measure`, and `compute()` gives the mean under each key.

    Args:
        keys: The names of the results.
        options: The arguments that change what the samples mean: numbers, strings, None, and lists
            or dicts of these. They become read-only attributes, and states with different options
            never mix.
        kind: Names the metric in checkpoints. By default it is the name of the class.
        **metric_kwargs: The keywords of `torchmetrics.Metric`.

    Example:
        >>> class Spread(SampleMetrics):
        ...     def measure(self, values):
        ...         return {"range": values.amax(1) - values.amin(1)}
        >>> Spread(["range"])([[1, 2], [0, 4]])
        {'range': tensor(2.5000)}
    """

    def __init__(
        self,
        keys: Iterable[str],
        *,
        options: Mapping[str, Any] | None = None,
        kind: str | None = None,
        **metric_kwargs: Any,
    ) -> None:
        if not isinstance(kind, str | None):
            raise ValueError(f"Expected `kind` to be a string, got {kind!r}.")
        self._kind = type(self).__name__ if kind is None else kind
        checked = {name: _option(name, value) for name, value in (options or {}).items()}
        super().__init__(Moments.empty(distinct_names("keys", keys)), checked, **metric_kwargs)

    @abstractmethod
    def measure(self, *args: Any, **kwargs: Any) -> Mapping[str, Any]:
        """The samples of one batch under each key, or `(samples, valid_mask)` of one shape.

        Each element is a sample, and a non-finite one is left out. Arrays and lists of numbers
        arrive as tensors on the metric's device, half precision as float32 and integers as int64.
        """

    def update(self, *args: Any, **kwargs: Any) -> None:
        """Add the samples that `measure` gives for these arguments."""
        args = tuple(self._prepared(f"argument {i + 1}", x) for i, x in enumerate(args))
        kwargs = {name: self._prepared(name, x) for name, x in kwargs.items()}
        with ExitStack() as stack:
            for device in {"cpu", self.device.type} - {"meta"}:
                if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
                    stack.enter_context(torch.autocast(device, enabled=False))
            measured = self.measure(*args, **kwargs)
        keys: Any = self._empty.keys
        if not isinstance(measured, Mapping) or set(measured.keys()) != set(keys):
            got = list(measured.keys()) if isinstance(measured, Mapping) else type(measured)
            raise ValueError(f"Expected `measure` to return the keys {list(keys)}, got {got}.")
        self._stage_all((key, _samples_and_mask(key, measured[key])) for key in keys)

    def _prepared(self, name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: self._prepared(str(key), x) for key, x in value.items()}
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return type(value)(*map(self._prepared, value._fields, value))
        if not _holds_numbers(value):
            return value
        tensor = as_operand(name, value)
        self._store.admit([tensor.device])
        if tensor.requires_grad and not self._store.gradients:
            tensor = tensor.detach()
        return move(tensor.long() if tensor.dtype is torch.int32 else tensor, self.device)

    def _measure(self, key: str, samples: Tensor, mask: Tensor | None) -> Moments:
        return Moments.of([key], samples[None], mask)

    def _state_in(self, content: Mapping[str, Any], source: str) -> Moments:
        state = super()._state_in(content, source)
        if set(state.keys) != set(self._empty.keys):
            raise different("keys", list(self._empty.keys), list(state.keys), source)
        return state

    def _wrap_update(self, update: Callable[..., Any]) -> Callable[..., Any]:
        if type(self).update is SampleMetrics.update:  # a MetricCollection filters keywords by it
            self._update_signature = inspect.signature(self.measure)
        return super()._wrap_update(update)


def _option(name: str, value: Any) -> Any:
    value = python_scalar(value)
    try:
        storable = "NaN" not in _constants_in(json.dumps({name: value}))
    except (TypeError, ValueError):
        storable = False
    if not storable or not isinstance(name, str):
        raise ValueError(
            f"Expected the option `{name}` to be a number, a string, None, or a list or dict of "
            f"these, got {value!r:.80}."
        )
    return copy.deepcopy(value)


def _constants_in(text: str) -> list[str]:
    """NaN would differ from itself, so a metric could not load its own checkpoint."""
    found: list[str] = []
    json.loads(text, parse_constant=found.append)
    return found


def _holds_numbers(value: Any) -> bool:
    """Going by the first item. Anything else, such as a list of names, is passed on as it is."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind not in "OSU"
    if isinstance(value, list | tuple):
        return not value or isinstance(value[0], _NUMBERS) or _holds_numbers(value[0])
    return isinstance(value, Tensor)


def _samples_and_mask(key: str, measured: Any) -> tuple[Tensor, Tensor | None]:
    # `x.min(1)` is a pair too, but its indices are no mask.
    if isinstance(measured, tuple) and (type(measured) is not tuple or len(measured) != 2):
        raise ValueError(
            f"Expected `{key}` to be samples or `(samples, valid_mask)`, got {measured!r:.80}."
        )
    samples, mask = measured if isinstance(measured, tuple) else (measured, None)
    return flat_samples(key, samples, mask)
