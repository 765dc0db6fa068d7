"""What every analysis returns, and the notes that several of them share."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from rri_metrics._notes import Note, Option, Several
from rri_metrics.compare._show.tables import ShownTable
from rri_metrics.compare._stats.means import Estimate
from rri_metrics.compare._study.study import Study


class Finding(NamedTuple):
    """The result of an analysis, for a function, a command or a report to hand on."""

    frame: pd.DataFrame  # With all digits.
    tables: Sequence[ShownTable]  # Rounded for reading.
    notes: Sequence[Note]


def interval_notes(study: Study, estimates: Mapping[str, Estimate]) -> list[Note]:
    """Why some of `estimates` have no interval, or a wide one. The keys are their names."""
    known = {name: own for name, own in estimates.items() if not math.isnan(own.value)}
    lone = [name for name, own in known.items() if math.isnan(own.low) and not own.constant]
    constant = [name for name, own in known.items() if own.constant]
    notes = []
    if lone:
        notes.append(too_few_units(study, lone))
    if constant:
        notes.append(no_variation(constant))
    if any(own.seeded for own in known.values()):
        notes.append(mostly_seeds(study))
    return notes


def too_few_units(study: Study, names: Sequence[str]) -> Note:
    start = "No interval, which takes two or more runs or scenes: ", Several(tuple(names)), "."
    if study.roles.run or study.roles.scene:
        return Note(*start)
    return Note(
        *start, " If a column names them, give ", Option("run"), " or ", Option("scene"), "."
    )


def no_variation(names: Sequence[str]) -> Note:
    return Note("No interval, since the scores do not vary: ", Several(tuple(names)), ".")


def mostly_seeds(study: Study) -> Note:
    run, place = study.roles.name("run"), "scenes" if study.roles.scene else "tasks"
    return Note(
        f"Each {run} is taken for one trained model across {place}, and the spread between those "
        "makes up most of an interval. If it only numbers repeats, give ",
        Option("repeats", run),
        ".",
    )


def merged(notes: Mapping[str, Sequence[Note]]) -> list[Note]:
    """The notes of several results, each once. The keys of `notes` are the results' names.

    A note that is not about all of them says which it is about.
    """
    places: dict[Note, list[str]] = {}
    for name, own in notes.items():
        for note in dict.fromkeys(own):
            places.setdefault(note, []).append(name)
    return [
        note if len(names) == len(notes) else Note("In ", Several.quoted(names), ": ", *note.parts)
        for note, names in places.items()
    ]
