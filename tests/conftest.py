import gc
import os
import sys

# Before any client is imported: nothing in the tests may reach the network.
os.environ.update(
    MPLBACKEND="Agg",
    OMP_NUM_THREADS="1",
    GLOO_SOCKET_IFNAME=os.environ.get(
        "GLOO_SOCKET_IFNAME", "lo" if os.path.isdir("/sys") else "lo0"
    ),
)

gc.disable()  # until the libraries are imported

import jaxtyping
import torch
from hypothesis import HealthCheck, settings


def jaxtyped_unless_nested(*, typechecker, jaxtyped=jaxtyping.jaxtyped):
    """The hook would compile a checker each time a nested function is defined: 10 ms a call."""

    def decorate(function):
        if "<locals>" in function.__qualname__:
            return function
        # Before Python 3.11, beartype cannot read `**options: Unpack[...]`.
        if sys.version_info < (3, 11) and "Unpack[" in str(
            getattr(function, "__annotations__", "")
        ):
            return function
        return jaxtyped(function, typechecker=typechecker)

    return decorate


jaxtyping.jaxtyped = jaxtyped_unless_nested
torch.set_num_threads(1)
settings.register_profile(
    "quick",
    max_examples=40,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_collection_finish():
    """Each full collection would walk the million objects of the imported libraries."""
    gc.freeze()
    gc.enable()
