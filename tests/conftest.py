import os

# Before any client is imported: nothing in the tests may reach the network.
os.environ.update(
    MPLBACKEND="Agg",
    OMP_NUM_THREADS="1",
    GLOO_SOCKET_IFNAME=os.environ.get(
        "GLOO_SOCKET_IFNAME", "lo" if os.path.isdir("/sys") else "lo0"
    ),
)

import torch
from hypothesis import HealthCheck, settings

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
