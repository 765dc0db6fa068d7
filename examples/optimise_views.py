"""Move three poor cameras by gradient, until their views remove most of the error.

python examples/optimise_views.py
python examples/optimise_views.py --meshes FOLDER    # on your own files
"""

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import torch
from jaxtyping import Float
from simulator import DISTANCE, load_scene, make_scene
from torch import Tensor
from torch.nn.functional import normalize

from rri_metrics.functional import path_length, rollouts_from_errors, summarize_rollouts
from rri_metrics.geometry import Camera, Reconstruction, ReferenceSurface

GOAL, MOST_STEPS = 0.9, 200
COST_PER_METRE = 0.01
# The first view stays where it is. Gains are shares of its error, so a worse one would pay.
FIRST = torch.tensor([[1.0, -0.6, 0.5]])
POOR = FIRST + torch.tensor([[0, 0.15, 0], [0, 0, 0.15], [0, -0.1, -0.1]])


class Flight(NamedTuple):
    eyes: Float[Tensor, "views 3"]
    points: Float[Tensor, "points 3"]
    return_h: Float[Tensor, ""]


def fly(surface: ReferenceSurface, directions: Float[Tensor, "moves 3"]) -> Flight:
    """Look at the centre from the first direction, and then from each of these."""
    eyes = DISTANCE * normalize(torch.cat([FIRST, directions]), dim=1)
    cameras = [Camera.look_at(eye, [0, 0, 0], width=48, height=48, fov=40) for eye in eyes]
    views = [camera.unproject(surface.render(camera)) for camera in cameras]
    reconstruction = Reconstruction(surface, views[0])
    for view in views[1:]:
        reconstruction.add(view)
    summary = summarize_rollouts(*rollouts_from_errors(reconstruction.errors))
    return Flight(eyes, torch.cat(views), summary.return_h)


def optimise(surface: ReferenceSurface) -> list[Flight]:
    """The flight before each step of the optimiser, and after the last."""
    directions = POOR.clone().requires_grad_()
    optimiser = torch.optim.Adam([directions], lr=0.2, maximize=True)
    flights = []
    for _ in range(MOST_STEPS + 1):
        flight = fly(surface, directions)
        flights.append(Flight(*(own.detach() for own in flight)))
        if flight.return_h > GOAL:
            break
        optimiser.zero_grad()
        (flight.return_h - COST_PER_METRE * path_length(flight.eyes)).backward()
        optimiser.step()
    return flights


def draw(surface: ReferenceSurface, flights: list[Flight], title: str) -> plt.Figure:
    figure = plt.figure(figsize=(11, 3.8), layout="constrained")
    figure.suptitle(f"{title}, with an arrow along each view", parse_math=False)
    worst = surface.distances(flights[0].points).to_points.max()
    for column, (name, flight) in enumerate({"before": flights[0], "after": flights[-1]}.items()):
        axes = figure.add_subplot(1, 3, column + 1, projection="3d", proj_type="ortho")
        _, gaps, samples = surface.distances(flight.points)
        dots = axes.scatter(*samples.T, c=gaps, s=6, vmin=0, vmax=worst, depthshade=False)
        toward = -flight.eyes / DISTANCE
        axes.quiver(*(-1.6 * toward).T, *toward.T, length=0.5, color="tab:red", zorder=9)
        axes.set(xlim=(-1.3, 1.3), ylim=(-1.3, 1.3), zlim=(-1.3, 1.3))
        axes.set_title(f"{name}: return {flight.return_h:.2f}")
        axes.set_box_aspect((1, 1, 1), zoom=1.15)
        axes.view_init(elev=25, azim=110)  # from behind and aside, where the first view sees little
        axes.set_axis_off()
    figure.colorbar(dots, ax=axes, label="metres to the nearest point", shrink=0.7)
    curve = figure.add_subplot(1, 3, 3, xlabel="optimiser steps", ylabel="return_h")
    curve.plot([flight.return_h for flight in flights])
    curve.axhline(GOAL, color="grey", linestyle=":")
    return figure


def run(name: str, surface: ReferenceSurface, out: Path) -> None:
    flights = optimise(surface)
    out.mkdir(parents=True, exist_ok=True)
    figure, path = draw(surface, flights, name), out / f"{name}.png"
    figure.savefig(path, dpi=150)
    plt.close(figure)
    first, last = flights[0], flights[-1]
    print(
        f"{name}: return_h from {first.return_h:.3f} to {last.return_h:.3f} in {len(flights) - 1} "
        f"steps, on a path of {path_length(last.eyes):.1f} m. Saved {path}"
    )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Optimise camera poses by gradient.")
    parser.add_argument("--meshes", type=Path, metavar="FOLDER", help="use the meshes in it")
    parser.add_argument("--out", type=Path, default=Path("outputs/optimise_views"))
    args = parser.parse_args(argv)
    torch.set_num_threads(1)  # The tensors are small.
    if not args.meshes:
        run("blocks", make_scene(0).surface, args.out)
        return
    if not args.meshes.is_dir():
        parser.error(f"--meshes must be a folder, got {args.meshes}")
    found = False
    for path in sorted(own for own in args.meshes.iterdir() if own.is_file()):
        try:
            surface = load_scene(path).surface
        except ValueError as error:
            print(f"Skipped {path.name}. {error}", file=sys.stderr)
            continue
        run(path.name, surface, args.out)
        found = True
    if not found:
        sys.exit(f"There is no mesh in {args.meshes}.")


if __name__ == "__main__":
    main()
