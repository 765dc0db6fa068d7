"""A report's learning curves, with each run as a thin line."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from rri_metrics._notes import Note
from rri_metrics.compare._curves import Panels, bands, panels
from rri_metrics.compare._finding import Finding
from rri_metrics.compare._report.exhibit import Exhibit
from rri_metrics.compare._report.request import ReportRequest
from rri_metrics.compare._show import figures
from rri_metrics.compare._show.draw import draw_curves, statistic_name, with_level
from rri_metrics.compare._show.lines import Backdrop
from rri_metrics.compare._study.compared import Compared
from rri_metrics.compare._study.grid import RunCurves

WIDENED = "A curve that lies under another is drawn wider."
_MOST_PANELS = 200
# More runs of one policy than this would only hide the curves.
_MOST_THIN_LINES = 30
_NO_POINT = Note("No curve, since there is no step at which all runs of a policy have a value.")


def overall(scores: Compared, request: ReportRequest) -> Exhibit:
    """One curve for each policy, over all tasks."""
    found = panels(scores.study, scores.score, request.steps, by_task=False)
    if (finding := _bands(found, request)) is None:
        return Exhibit(pd.DataFrame(), notes=[_NO_POINT])
    frame, backdrop = finding.frame, _backdrop(found[None], scores)
    drawing = figures.lines(partial(draw_curves, result=frame, backdrop=backdrop), frame)
    caption = _caption(frame, [backdrop], drawing, f", over {found[None].compared.extent}")
    return Exhibit(frame, [], finding.notes, drawing, caption)


def by_task(scores: Compared, request: ReportRequest) -> Exhibit:
    """A panel of curves for each task."""
    if len(scores.tasks) > _MOST_PANELS:
        note = f"A report draws at most {_MOST_PANELS} tasks, and there are {len(scores.tasks):,}."
        return Exhibit(pd.DataFrame(), notes=[Note(note)])
    found = panels(scores.study, scores.score, request.steps, by_task=True)
    if (finding := _bands(found, request)) is None:
        return Exhibit(pd.DataFrame(), notes=[_NO_POINT])
    backdrops = {task: _backdrop(panel, scores) for task, panel in found.items()}
    drawing = figures.curves_by_task(finding.frame, backdrops)
    caption = _caption(finding.frame, list(backdrops.values()), drawing)
    return Exhibit(finding.frame, [], finding.notes, drawing, caption)


def _bands(found: Panels, request: ReportRequest) -> Finding | None:
    """None if every point of every curve lacks some run."""
    samples = (own for panel in found.values() for own in panel.compared.samples.values())
    if all(np.isnan(sample.values).any(axis=0).all() for sample in samples):
        return None
    # The notes on the first table already say what failed or was left out.
    quiet = {x: replace(own, compared=replace(own.compared, notes=())) for x, own in found.items()}
    return bands(quiet, request.statistic, request.resampling)


def _backdrop(panel: RunCurves, finals: Compared) -> Backdrop:
    """The single runs if they are few, and the budget if it is well before the curves' end."""
    drawn, runs, budget = panel.compared, {}, None
    sizes = [len(sample.units) for sample in drawn.samples.values()]
    if drawn.unit == "run" and len(drawn.tasks) == 1 and 1 < max(sizes) <= _MOST_THIN_LINES:
        runs = {str(drawn.study.policies[x]): own.units for x, own in drawn.samples.items()}
    if finals.budgets is not None and set(drawn.tasks) <= set(finals.tasks):
        budgets = set(finals.budgets[drawn.tasks].tolist())
        if len(budgets) == 1 and panel.grid[0] < min(budgets) < 0.95 * panel.grid[-1]:
            (budget,) = budgets
    return Backdrop(panel.grid, runs, budget)


def _caption(
    frame: pd.DataFrame, backdrops: list[Backdrop], drawing: figures.Drawing, over: str = ""
) -> str:
    """It names only what is drawn."""
    band = with_level(frame, "band")
    if band and frame["low"].isna().any():
        band += " where there is one"
    statistic, score, step = (frame.attrs[key] for key in ("statistic", "score", "step"))
    sentences = [f"The {statistic_name(statistic)} of {score} by {step}{over}{band}."]
    if any(backdrop.runs for backdrop in backdrops):
        sentences.append("Thin lines are single runs.")
    if any(backdrop.budget is not None for backdrop in backdrops):
        sentences.append("The upright dotted line is where the table compares the policies.")
    if drawing.has_cut_band:
        sentences.append("A very wide band runs off the axes.")
    if drawing.has_widened_line:
        sentences.append(WIDENED)
    return " ".join(sentences)
