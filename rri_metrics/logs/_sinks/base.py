"""What all sinks share: the protocol, the rank-0 rule and the reading of users' values."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from enum import Enum
from typing import ClassVar, SupportsIndex, TypeAlias

import numpy as np
import torch.distributed as dist
from torch import Tensor

from rri_metrics._inputs import as_tensor, python_scalar
from rri_metrics._options import whole_number
from rri_metrics._typing import Self

Scalars: TypeAlias = dict[str, int | float]
Arrays: TypeAlias = dict[str, np.ndarray]
Settings: TypeAlias = dict[str, object]


class Sink(ABC):
    """A destination for named values. As a context manager, it closes on exit.

    A subclass implements `_write` and `_write_config`, which get checked input and run only on
    ranks that write, and `_close`, which runs once on every rank.

    Args:
        all_ranks: Write on every rank, not only on global rank 0.
    """

    _stores_arrays: ClassVar[bool] = False

    def __init__(self, *, all_ranks: bool = False) -> None:
        self._all_ranks = all_ranks
        self._rank = _global_rank(otherwise=_launcher_rank())
        self._slurm_task = 0 if _has_group() else _unranked_slurm_task()
        self._closed = False
        self._warned = False

    def write(self, values: Mapping[str, object], step: SupportsIndex) -> None:
        """Record `values` at `step`.

        Args:
            values: Names to numbers, tensors or arrays. A value without axes is a scalar; any
                other holds the samples of a histogram. The names of nested mappings are joined
                with `/`.
            step: An integer, zero or more.
        """
        step = _checked_step(step)
        if not self._writes():
            return
        scalars: Scalars = {}
        arrays: Arrays = {}
        for name, value in flatten("values", values).items():
            tensor = as_tensor(name, value).detach()
            if tensor.ndim == 0:
                scalars[name] = tensor.item() * 1  # a bool becomes an int
            else:
                arrays[name] = tensor.cpu().double().flatten().numpy()
        if arrays and not self._stores_arrays:
            if not self._warned:
                warnings.warn(
                    f"{type(self).__name__} cannot store arrays, so it leaves out "
                    f"`{next(iter(arrays))}` and any other array. Scalars are stored as usual.",
                    stacklevel=2,
                )
            self._warned, arrays = True, {}
        if scalars or arrays:
            self._write(scalars, arrays, step)

    def write_config(self, mapping: Mapping[str, object]) -> None:
        """Record the settings of the run. A value that JSON has no type for becomes its `str`."""
        if self._writes():
            self._write_config(_plain_items(_checked_mapping("mapping", mapping)))

    def close(self) -> None:
        """Flush, and release what the sink itself opened. A second call does nothing."""
        if not self._closed:
            self._close()
            self._closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _writes(self) -> bool:
        if self._closed:
            raise ValueError(f"Cannot write to a closed {type(self).__name__}.")
        rank = self._current_rank(stacklevel=4)
        return self._all_ranks or rank == 0

    def _current_rank(self, stacklevel: int = 3) -> int:
        # Remembered, because a destroyed process group no longer tells.
        self._rank = _global_rank(otherwise=self._rank)
        if self._slurm_task and not _has_group():
            warnings.warn(
                f"{type(self).__name__} writes as rank 0 in Slurm task {self._slurm_task}, since "
                "there is no process group yet. If the tasks are one run, start the group first "
                "or set RANK=$SLURM_PROCID. If each is a run with its own files, set RANK=0.",
                stacklevel=stacklevel,
            )
        self._slurm_task = 0
        return self._rank

    @abstractmethod
    def _write(self, scalars: Scalars, arrays: Arrays, step: int) -> None:
        """Store one record. `arrays` are flat float64, and there only if `_stores_arrays`."""

    @abstractmethod
    def _write_config(self, config: Settings) -> None:
        """Store settings made of dicts, lists, strings, numbers (maybe not finite) and None."""

    def _close(self) -> None:  # noqa: B027  (a sink may have nothing to release)
        """Flush and release."""


def flatten(argument: str, mapping: object, prefix: str = "") -> dict[str, object]:
    """The leaves of nested mappings, under names joined with `/`."""
    flat: dict[str, object] = {}
    for key, value in _checked_mapping(argument, mapping).items():
        if not isinstance(key, str) or not key:
            raise ValueError(f"Expected the keys of `{argument}` to be names, got {key!r}.")
        name = prefix + key
        nested = isinstance(value, Mapping)
        leaves = flatten(argument, value, f"{name}/") if nested else {name: value}
        if twice := [leaf for leaf in leaves if leaf in flat]:
            raise ValueError(f"Expected each name once in `{argument}`, got {twice[0]!r} twice.")
        flat |= leaves
    return flat


def _has_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def _global_rank(otherwise: int) -> int:
    return dist.get_rank() if _has_group() else otherwise


def _launcher_rank() -> int:
    """The rank that the launcher announced: `RANK` from torchrun, the others from Lightning."""
    names = ("RANK",) if "RANK" in os.environ else ("LOCAL_RANK", "NODE_RANK")
    values = (os.environ.get(name, "") for name in names)
    return max((int(value) for value in values if value.isdecimal()), default=0)


def _unranked_slurm_task() -> int:
    """The number of a task of `srun` that would take itself for rank 0; otherwise 0."""
    task = os.environ.get("SLURM_PROCID", "")
    return (
        int(task) if task.isdecimal() and "RANK" not in os.environ and not _launcher_rank() else 0
    )


def _checked_step(step: object) -> int:
    step = whole_number("step", python_scalar(step), minimum=0)
    if step >= 2**63:
        raise ValueError(f"Expected `step` to be below 2**63, got {step}.")
    return step


def _checked_mapping(argument: str, mapping: object) -> Mapping[object, object]:
    if not isinstance(mapping, Mapping):
        raise ValueError(f"Expected `{argument}` to be a mapping, got {type(mapping).__name__}.")
    return mapping


def _plain_items(mapping: Mapping[object, object]) -> Settings:
    return {str(key): _plain(item) for key, item in mapping.items()}


def _plain(value: object) -> object:
    """`value` in the types of JSON."""
    if isinstance(value, Tensor | np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return _plain_items(value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_json = isinstance(value, str | int | float | None) and not isinstance(value, Enum)
    return value if is_json else str(value)
