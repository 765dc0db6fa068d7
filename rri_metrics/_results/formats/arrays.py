"""NumPy's `.npy` and `.npz` files. Nothing is unpickled."""

import io
import math
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rri_metrics._results import _limits
from rri_metrics._results._cells import Cells, text_cells
from rri_metrics._results._errors import BadFile, refusing
from rri_metrics._results._names import count_found, find_column, matching
from rri_metrics._results._query import STEP, Query
from rri_metrics._results.formats.contents import FileTable, configure, only_score

# The steps in the `evaluations.npz` of Stable-Baselines3, whose other arrays are steps by episodes.
_TIMESTEPS = "timesteps"
_plain_errors = partial(
    refusing,
    "it is damaged, or holds pickles, which are never loaded",
    *(ValueError, TypeError, EOFError, SyntaxError, tokenize.TokenError),  # From an array.
    *(zipfile.BadZipFile, zlib.error, RuntimeError),  # From an archive.
)


class _Layout(NamedTuple):
    """What the header of an array claims."""

    shape: tuple[int, ...]
    dtype: np.dtype


def read_npy(data: bytes, query: Query) -> FileTable:
    """One score, whose position is its step."""
    with _plain_errors():
        layout = _layout(io.BytesIO(data))
        if len(layout.shape) != 1 or layout.dtype.names:
            raise BadFile(
                f"expected an array of numbers with one axis, got {layout.dtype} of the shape "
                f"{list(layout.shape)}. Save named arrays with `numpy.savez`."
            )
        _check_size([layout])
        values = np.load(io.BytesIO(data), allow_pickle=False)
    table = pa.table([np.arange(len(values)), _cells(values)], [STEP, only_score(query)])
    return FileTable("NumPy array", table, step=STEP, is_unnamed=True)


def read_npz(data: bytes, query: Query) -> FileTable:
    """Arrays of one length are columns. Where a wanted one has more axes, each value is a row."""
    with _plain_errors(), np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        layouts = {name: _layout(arrays.zip.open(f"{name}.npy")) for name in arrays.files}
        shape = _shape_of_rows(layouts, query)
        wanted = _wanted(layouts, query)
        single = [name for name, layout in layouts.items() if _is_plain(layout)]
        fitting = [x for x in layouts if x in wanted or (x in single and _fits(layouts[x], shape))]
        columns = [name for name in fitting if name in wanted or layouts[name].shape]
        # Without a score, the rest is there to be listed.
        has_score = count_found(list(layouts), query.scores)
        others = [] if has_score else [name for name in single if name not in columns]
        _check_size([layouts[name] for name in (*fitting, *others)])
        table = pa.table({name: _cells(_spread(arrays[name], shape)) for name in columns})
        settings = {name: arrays[name].item() for name in fitting if name not in columns}
        lists = {name: _cells(arrays[name].ravel()) for name in others}
    has_other_steps = query.step and count_found(
        [x for x in columns if x != _TIMESTEPS], [query.step]
    )
    is_log = _TIMESTEPS in columns and not has_other_steps
    return FileTable(
        "evaluations" if is_log else "NumPy arrays",
        table,
        config=configure({}, settings),
        step=_TIMESTEPS if is_log else None,
        is_log=is_log,
        lists=lists,
    )


def _wanted(layouts: Mapping[str, _Layout], query: Query) -> list[str]:
    names = list(layouts)
    if _TIMESTEPS not in names and query.needs_scores:
        for score in query.scores:
            find_column(names, score)  # Raises, and lists all arrays, whatever their lengths.
    asked = [names[at] for name in query.columns for at in matching(names, name)]
    return [*asked, *([_TIMESTEPS] if _TIMESTEPS in names else [])]


def _shape_of_rows(layouts: Mapping[str, _Layout], query: Query) -> tuple[int, ...]:
    """The shape of the wanted array with the most axes. The other wanted ones must start it."""
    wanted = _wanted(layouts, query)
    if not query.scores or not wanted:  # Then the first array stands for a score.
        wanted += [x for x, layout in layouts.items() if _is_plain(layout) and layout.shape][:1]
    if not wanted:
        return ()
    deepest = max(wanted, key=lambda name: len(layouts[name].shape))
    shape = layouts[deepest].shape
    for name in wanted:
        if not _fits(layouts[name], shape):
            raise BadFile(
                f"expected a row of {deepest!r} for each of {name!r}, got the shapes "
                f"{list(shape)} and {list(layouts[name].shape)}."
            )
    return shape


def _fits(layout: _Layout, shape: tuple[int, ...]) -> bool:
    return layout.shape == shape[: len(layout.shape)]


def _is_plain(layout: _Layout) -> bool:
    """Whether it holds flags, real numbers or text."""
    return layout.dtype.kind in "biufSU"


def _spread(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A value for each row, repeated along the axes that `array` lacks."""
    return np.repeat(array.ravel(), math.prod(shape[array.ndim :]))


def _cells(values: np.ndarray) -> Cells:
    if values.dtype.kind == "f":
        return pa.array(values.astype(np.float64))
    if values.dtype.kind in "biu":
        return pa.array(values.astype(values.dtype.newbyteorder("=")))
    return text_cells(values.tolist())


def _layout(stream: io.BufferedIOBase) -> _Layout:
    formats = np.lib.format
    major, _ = formats.read_magic(stream)
    read_header = formats.read_array_header_1_0 if major == 1 else formats.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    return _Layout(shape, dtype)


def _check_size(layouts: list[_Layout]) -> None:
    """NumPy allocates what a header claims before it reads."""
    _limits.check_rows(max((math.prod(layout.shape) for layout in layouts), default=0))
    _limits.check_bytes(sum(math.prod(x.shape) * x.dtype.itemsize for x in layouts))
