"""Python numbers, which are logged too often to become a batch each."""

from array import array
from collections.abc import Callable, Hashable
from functools import update_wrapper

import numpy as np
from torch import compiler
from torch.compiler import is_dynamo_compiling

from rri_metrics._state.batches import Batch, BatchLayout
from rri_metrics._state.tracing import never_compiled_alone

LANE_FLOATS = 1024


class Lane:
    """Python numbers under one label. It joins the queue with the first, and grows there.

    `values.append` is the whole commit of a number. On a closed lane it raises `BufferError`, as an
    array cannot grow while it is viewed, so no number arrives after the lane was measured.
    """

    __slots__ = ("_view", "label", "values")
    layout = BatchLayout(((),), (np.dtype("float64"),), (), (), 0.0)

    def __init__(self, label: Hashable, first: float) -> None:
        self.label, self.values = label, array("d", [first])

    def took(self, number: float) -> bool:
        if len(self.values) >= LANE_FLOATS:
            return False
        try:
            self.values.append(number)
        except BufferError:
            return False
        return True

    def closed(self) -> Batch:
        self._view = memoryview(self.values)
        return Batch(self.label, self.layout, [self.values])


def with_lanes(general: Callable[..., None], lanes: dict[Hashable, Lane]) -> Callable[..., None]:
    """The `log` method `general`, with a shortcut for a float that an open lane takes.

    `lanes` has them by name, or by name and agent. This is a closure, because looking up the
    attributes of a Module would double the cost.
    """

    def log(name: str, value: object, agent_id: str | None = None) -> None:
        if type(value) is float and not (is_dynamo_compiling() or compiler._is_compiling_flag):
            try:  # `Lane.took`, without the cost of calling it
                values = lanes[name if agent_id is None else (name, agent_id)].values
                if len(values) < LANE_FLOATS:
                    return values.append(value)
            except (KeyError, BufferError):
                pass
        return general(name, value) if agent_id is None else general(name, value, agent_id)

    return update_wrapper(never_compiled_alone(log), general)
