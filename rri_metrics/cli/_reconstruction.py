"""`rri-metrics reconstruction`."""

import inspect
from typing import Any

import pandas as pd

from rri_metrics.cli._output import Answer
from rri_metrics.compare._show.tables import plain
from rri_metrics.geometry import Mesh, protocols
from rri_metrics.geometry._files import read_mesh_or_points

# The protocols' options, with their flags.
PASSED_ON = {
    "align": "--no-align",
    "threshold": "--threshold",
    "samples": "--samples",
    "seed": "--seed",
}


def run(options: dict[str, Any]) -> Answer:
    name = options["protocol"]
    protocol = getattr(protocols, name)
    takes = inspect.signature(protocol).parameters
    given = {key: options[key] for key in PASSED_ON if key in options}
    if unused := given.keys() - takes.keys():
        raise ValueError(f"Expected no {PASSED_ON[min(unused)]} with --protocol {name}.")
    if name == "tanks_and_temples" and "threshold" not in given:
        raise ValueError(f"Expected --threshold with --protocol {name}.")
    sides = {side: read_mesh_or_points(options[side]) for side in ("prediction", "truth")}
    for side, found in sides.items():
        if isinstance(found, Mesh) and "samples" not in takes:
            raise ValueError(
                f"{options[side]} is a mesh, but {name} depends on the density of points. Choose "
                "it with `geometry.sample_points`, and save the points."
            )
    scores = {key: float(value) for key, value in protocol(**sides, **given).items()}
    title = f"{name}: {options['prediction']} against {options['truth']}"
    frame = pd.DataFrame([scores])
    table = plain(title, list(scores), [list(scores.values())], digits=6)
    return Answer(options, [table], {"scores": frame}, frame)
