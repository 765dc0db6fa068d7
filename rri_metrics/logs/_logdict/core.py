"""A dict of logged tensors that keeps the steps of each beside it."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import MappingProxyType
from typing import TypeAlias

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from rri_metrics._inputs import as_tensor, named_items, of_one_dtype
from rri_metrics._typing import DataFrame
from rri_metrics.logs._logdict.tidy import tidy_frame
from rri_metrics.logs._logdict.trees import Tree, entries, entry_shape, map_leaves, named_leaves

StepAxes: TypeAlias = dict[
    str, dict[str, Tree]
]  # tensors, unless a pytree function has mapped them
# For each key, one tree of its `values` and its steps by axis. No axis can be called `values`.
Records: TypeAlias = dict[str, dict[str, Tree]]


class logdict(dict[str, Tree]):
    """Logged values, and the steps at which they were recorded.

    Each step axis is an attribute: a read-only mapping from key to steps. `==` compares values
    and steps, and takes NaN as equal to NaN.

    Args:
        data: Keys to tensors with time on axis 0, which may be nested in dicts or tuples. Lists
            and arrays become tensors. Tensors are not copied.
        **steps: For each axis, a mapping from some of the keys to one step per time entry.

    Example:
        >>> logs = logdict({"loss": [1.0, 0.5]}, step={"loss": [10, 20]})
        >>> (logs + logs.slice[-1]).step["loss"]
        tensor([10, 20, 20])
    """

    _axes: StepAxes

    def __init__(self, /, data: Mapping[str, Tree] = MappingProxyType({}), **steps: object) -> None:
        items = named_items("data", data)
        super().__init__({key: map_leaves(partial(as_tensor, key), tree) for key, tree in items})
        lengths = {key: entries(key, value) for key, value in self.items()}
        if isinstance(data, logdict):
            steps = {**data.steps, **steps}
        self._axes = {name: _checked_axis(name, axis, lengths) for name, axis in steps.items()}

    @property
    def data(self) -> dict[str, Tree]:
        """The values, as a plain dict."""
        return dict(self)

    @property
    def steps(self) -> Mapping[str, Mapping[str, Tree]]:
        """All step axes by name, read-only."""
        return MappingProxyType({name: MappingProxyType(axis) for name, axis in self._axes.items()})

    @property
    def slice(self) -> "_Slicer":
        """Index values and steps along time: `logs.slice[::2]`. One entry keeps length 1."""
        return _Slicer(self._map)

    def filter(self, predicate: Callable[[str, Tree], object]) -> "logdict":
        """The keys for which `predicate(key, value)` is true, with their steps."""
        return self._select({key: key for key, value in self.items() if predicate(key, value)})

    def prefix(self, prefix: str) -> "logdict":
        """The same logs with `prefix` in front of each key. No separator is added."""
        return self._select({key: prefix + key for key in self})

    def reduce(self, mode: str = "mean", keep_steps: bool = True) -> "logdict":
        """Reduce values and steps along time, which keeps length 1.

        Args:
            mode: `"mean"`, `"first"` or `"last"`. The mean of integers is float64, and that of
                half precision float32.
            keep_steps: Whether the result has the step axes.
        """
        logs = self if keep_steps else assemble(self, {})
        if mode == "mean":
            return logs._map(_time_mean)
        if mode not in ("first", "last"):
            raise ValueError(f"Expected `mode` to be 'mean', 'first' or 'last', got {mode!r}.")
        return logs.slice[0 if mode == "first" else -1]

    def to_frame(self) -> DataFrame:
        """A pandas table with one row per number.

        Its columns are `key` (nested names joined by `/`), `entry` (the position in time),
        `element` (the flat position within the entry), one per step axis, and `value`.
        """
        return tidy_frame(self, self._axes)

    def tree_flatten(self) -> tuple[list[Tree], pytree.TreeSpec]:
        """The leaves, values before steps, and the structure that `tree_unflatten` takes."""
        return pytree.tree_flatten(self)

    @classmethod
    def tree_unflatten(cls, structure: pytree.TreeSpec, logs_flat: Iterable[object]) -> "logdict":
        """Undo `tree_flatten`. The leaves may be anything: they are not checked."""
        logs: logdict = pytree.tree_unflatten(logs_flat, structure)
        return logs

    def __add__(self, other: object) -> "logdict":
        """Both logs, joined along time."""
        if not isinstance(other, logdict):
            return NotImplemented
        joined = Concatenation()
        for logs in self, other:
            joined.append(logs._records())
        return joined.result()

    def __or__(self, other: object) -> "logdict":  # type: ignore[override]
        """Both logs. A key of both has the values and steps of `other`."""
        if not isinstance(other, logdict):
            raise TypeError(f"Expected a logdict after `|`, got {type(other).__name__}.")
        merged = self.copy()
        merged.update(other)
        return merged

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, logdict):
            return NotImplemented
        return _equal(self._records(), other._records())

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getattr__(self, name: str) -> Mapping[str, Tree]:
        if name.startswith("_") or name not in self._axes:
            raise AttributeError(f"This logdict has no attribute or step axis `{name}`.")
        return self.steps[name]

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"Cannot set `{name}`: give steps to the logdict's constructor.")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        axes = "".join(f", {name}={axis!r}" for name, axis in self._axes.items())
        return f"logdict({self.data!r}{axes})"

    def __reduce__(self) -> tuple[object, ...]:
        return assemble, (self.data, self._axes)

    # dict's own mutators do not call each other, so each one is led to `update` or `__delitem__`.

    def update(self, other: Tree = (), /, **values: Tree) -> None:
        """As for a dict. A replaced key loses its steps, and a logdict brings its own."""
        new = other if isinstance(other, logdict) else logdict(dict(other))
        new = new | logdict(values) if values else new.copy()
        self._forget_steps(new)
        super().update(new)
        for name, axis in new._axes.items():
            self._axes.setdefault(name, {}).update(axis)

    def __ior__(self, other: Tree) -> "logdict":  # type: ignore[override,misc]
        self.update(other)
        return self

    def __setitem__(self, key: str, value: Tree) -> None:
        self.update({key: value})

    def setdefault(self, key: str, default: Tree = None, /) -> Tree:
        if key not in self:
            self[key] = default
        return self[key]

    def __delitem__(self, key: str) -> None:
        super().__delitem__(key)
        self._forget_steps([key])

    def pop(self, key: str, /, *default: Tree) -> Tree:
        self._forget_steps([key])
        return super().pop(key, *default)

    def popitem(self) -> tuple[str, Tree]:
        key, value = super().popitem()
        self._forget_steps([key])
        return key, value

    def clear(self) -> None:
        self._forget_steps(self)
        super().clear()

    def copy(self) -> "logdict":
        return assemble(self, self._axes)

    def _forget_steps(self, keys: Iterable[str]) -> None:
        for key in keys:
            for axis in self._axes.values():
                axis.pop(key, None)

    def _records(self) -> Records:
        records = {key: {"values": value} for key, value in self.items()}
        for name, axis in self._axes.items():
            for key, steps in axis.items():
                records[key][name] = steps
        return records

    def _map(self, function: Callable[[Tensor], Tensor]) -> "logdict":
        return assemble(*map_leaves(function, (self, self._axes)))

    def _select(self, new_keys: Mapping[str, str]) -> "logdict":
        def select(items: Mapping[str, Tree]) -> dict[str, Tree]:
            return {new: items[key] for key, new in new_keys.items() if key in items}

        return assemble(select(self), {name: select(axis) for name, axis in self._axes.items()})


def assemble(data: Mapping[str, Tree], axes: StepAxes) -> logdict:
    """A logdict of parts that are not checked."""
    logs = logdict.__new__(logdict)
    dict.update(logs, data)
    logs._axes = {name: dict(axis) for name, axis in axes.items()}
    return logs


class Concatenation:
    """The sum of many records, in linear time: tensors are joined once, at the end."""

    def __init__(self) -> None:
        self._records: dict[str, list[Tree]] = {}
        self._shapes: dict[str, Tree] = {}

    def append(self, records: Records) -> None:
        """Add `records`, or raise and add nothing."""
        shapes = entry_shape(records)
        for key, shape in shapes.items():
            if key not in self._shapes:
                # Later records of this key must have the same shapes, so they need no such check.
                entries(key, records[key]["values"])
                for name in shape.keys() - {"values"}:
                    _check_axis_name(name)
            elif self._shapes[key] != shape:
                raise ValueError(
                    f"Expected `{key}` to keep its step axes, structure and trailing shapes "
                    f"{self._shapes[key]}, got {shape}."
                )
        self._shapes |= shapes
        for key, record in records.items():
            self._records.setdefault(key, []).append(record)

    def result(self) -> logdict:
        """A logdict that shares no memory with the records."""
        data = {}
        axes: StepAxes = {}
        with torch.autocast("cpu", enabled=False):  # it refuses to join the other half type
            for key, records in self._records.items():
                steps = map_leaves(_join, *records)
                data[key] = steps.pop("values")
                for name, joined in steps.items():
                    axes.setdefault(name, {})[key] = joined
        return assemble(data, axes)


class _Slicer:
    def __init__(self, map_tensors: Callable[[Callable[[Tensor], Tensor]], logdict]) -> None:
        self._map_tensors = map_tensors

    def __getitem__(self, index: object) -> logdict:
        if isinstance(index, slice):
            if index.step is None or index.step > 0:
                return self._map_tensors(lambda x: x[index])
            # Torch has no slices that run backwards.
            return self._map_tensors(lambda x: x[list(range(len(x))[index])])
        positions = as_tensor("index", index)
        is_fractional = positions.is_floating_point() and positions.numel()
        if isinstance(index, tuple) or positions.ndim > 1 or is_fractional:
            raise ValueError(f"Expected an index along time alone, got {index!r:.80}.")
        flat = (positions if positions.dtype == torch.bool else positions.long()).reshape(-1)
        return self._map_tensors(lambda x: x[flat])


def _check_axis_name(name: str) -> None:
    if name.startswith("_") or hasattr(logdict, name):
        raise ValueError(f"Expected a step axis not named like an attribute, got `{name}`.")


def _checked_axis(name: str, axis: object, lengths: Mapping[str, int]) -> dict[str, Tensor]:
    _check_axis_name(name)
    if not isinstance(axis, Mapping):
        raise ValueError(f"Expected `{name}` to map keys to steps, got {type(axis).__name__}.")
    checked = {key: as_tensor(name, steps) for key, steps in axis.items()}
    for key, steps in checked.items():
        if key not in lengths:
            raise ValueError(f"Expected the keys of `{name}` to have values, got {key!r}.")
        if steps.shape[:1] != (lengths[key],):
            raise ValueError(
                f"Expected `{name}` to have the length of `{key}`, {lengths[key]}, "
                f"got the shape {list(steps.shape)}."
            )
    return checked


def _join(*parts: Tensor) -> Tensor:
    return torch.cat(of_one_dtype([part.to(parts[0].device) for part in parts]))


def _time_mean(x: Tensor) -> Tensor:
    dtype = torch.promote_types(x.dtype, torch.float32) if x.is_floating_point() else torch.float64
    return x.mean(0, keepdim=True, dtype=dtype)


def _equal(left: Tree, right: Tree) -> bool:
    def same(a: Tensor, b: Tensor) -> bool:
        b = b.to(a.device)
        return len(a) == len(b) and bool(((a == b) | (a.isnan() & b.isnan())).all())

    return entry_shape(left) == entry_shape(right) and all(
        leaf for _, leaf in named_leaves("", map_leaves(same, left, right))
    )


_DATA, _STEPS = pytree.GetAttrKey("data"), pytree.GetAttrKey("steps")
pytree.register_pytree_node(
    logdict,
    lambda logs: ([logs.data, logs._axes], None),
    lambda children, _: assemble(*children),
    serialized_type_name="rri_metrics.logs.logdict",
    flatten_with_keys_fn=lambda logs: ([(_DATA, logs.data), (_STEPS, logs._axes)], None),
)
