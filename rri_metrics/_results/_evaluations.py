"""The `evaluations.npz` of Stable-Baselines3's `EvalCallback`: evaluations by episodes."""

import io
import zipfile
import zlib

import numpy as np

from rri_metrics._results._cells import BadFile
from rri_metrics._results._log import Log, as_points
from rri_metrics._results._query import Query


def read_evaluations(data: bytes, query: Query) -> Log:
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            names = [name for name in arrays.files if name != "timesteps"]
            steps = arrays["timesteps"]
            points = {
                name: _points(name, steps, arrays[name]) for name in names if query.wants(name)
            }
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise BadFile(f"it is damaged, or holds pickles, which are never loaded: {error}") from None
    return Log("evaluations", names, points, [], episodic=True)


def _points(name: str, steps: np.ndarray, values: np.ndarray) -> np.ndarray:
    if steps.ndim != 1 or values.shape[:1] != steps.shape:
        raise BadFile(
            f"expected a row of {name!r} for each of `timesteps`, got the shapes "
            f"{list(values.shape)} and {list(steps.shape)}."
        )
    each = np.repeat(steps, np.prod(values.shape[1:], dtype=int))
    return as_points(each, np.arange(values.size), 0, values.ravel())
