"""The public base of a metric that averages samples."""

import copy
import inspect
import json
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from rri_metrics._inputs import masked_samples, move, python_scalar
from rri_metrics._options import distinct_names
from rri_metrics._state import Content, Moments, MomentsMetric, different
from rri_metrics.metrics._arguments import Arguments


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
        options: Mapping[str, object] | None = None,
        kind: str | None = None,
        **metric_kwargs: Any,
    ) -> None:
        if not isinstance(kind, str | None):
            raise ValueError(f"Expected `kind` to be a string, got {kind!r}.")
        self._kind = type(self).__name__ if kind is None else kind
        checked = {name: _option(name, value) for name, value in (options or {}).items()}
        self._sample_keys = distinct_names("keys", keys)
        super().__init__(Moments.empty(self._sample_keys), checked, **metric_kwargs)

    @abstractmethod
    def measure(self, *args: Any, **kwargs: Any) -> Mapping[str, object]:
        """The samples of one batch under each key, or `(samples, valid_mask)` of one shape.

        Each element is a sample, and keys may have different numbers of them. A masked sample is
        absent, and any other that is not finite shows in its mean.

        A `MetricCollection` filters keywords by this signature. Autocast is off, and the arguments
        have gradients only in `forward`. They arrive like this:

        - A tensor, an array or a list of numbers is a tensor on the metric's device, which may be
          the caller's own: half precision as float32, Python floats as float64, integers as int64.
        - `uint8` may be pixels or a mask, so it is float64 and still works as `x[mask]`.
        - A mapping is a dict, and a named tuple or a list or tuple of tensors keeps its type. Each
          item follows these rules.
        - Anything else, such as a number, None or a list of names, stays as it is.
        """

    def update(self, *args: Any, **kwargs: Any) -> None:
        """Add the samples that `measure` gives for these arguments."""
        given = Arguments(args, kwargs, self._placed)
        with ExitStack() as stack:
            for device in {"cpu", self.device.type} - {"meta"}:
                if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
                    stack.enter_context(torch.autocast(device, enabled=False))
            measured = given.passed_to(self.measure)
        keys = self._sample_keys
        if not isinstance(measured, Mapping) or set(measured.keys()) != set(keys):
            got = list(measured.keys()) if isinstance(measured, Mapping) else type(measured)
            raise ValueError(f"Expected `measure` to return the keys {keys}, got {got}.")
        self._stage_samples((key, *_samples_and_mask(key, measured[key])) for key in keys)

    def _placed(self, tensor: Tensor) -> Tensor:
        self._admit(tensor.device)
        if tensor.requires_grad and not self._keeps_gradients:
            tensor = tensor.detach()
        return move(tensor, self.device)

    def _state_in(self, content: Content, source: str) -> Moments:
        state = super()._state_in(content, source)
        if set(state.keys) != set(self._empty.keys):
            raise different("keys", list(self._empty.keys), list(state.keys), source)
        return state

    def _wrap_update(self, update: Callable[..., None]) -> Callable[..., None]:
        if type(self).update is SampleMetrics.update:  # a MetricCollection filters keywords by it
            self._update_signature = inspect.signature(self.measure)
        return super()._wrap_update(update)


def _option(name: str, value: object) -> object:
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


def _samples_and_mask(key: str, measured: object) -> tuple[Tensor, Tensor | None]:
    # `x.min(1)` is a pair too, but its indices are no mask.
    if isinstance(measured, tuple) and (type(measured) is not tuple or len(measured) != 2):
        raise ValueError(
            f"Expected `{key}` to be samples or `(samples, valid_mask)`, got {measured!r:.80}."
        )
    samples, mask = measured if isinstance(measured, tuple) else (measured, None)
    return masked_samples(key, samples, mask)
