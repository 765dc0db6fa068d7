import gc
import os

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
    return lambda x: x if "<locals>" in x.__qualname__ else jaxtyped(x, typechecker=typechecker)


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
