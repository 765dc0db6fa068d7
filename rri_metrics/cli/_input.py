"""From a command's paths and flags to its study."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from rri_metrics._notes import Note
from rri_metrics._options import distinct_names
from rri_metrics._results import read
from rri_metrics.cli._stderr import note
from rri_metrics.cli._study_flags import as_options
from rri_metrics.compare._resampled import resampling
from rri_metrics.compare._stats.bootstrap import Resampling
from rri_metrics.compare._study.options import StudyOptions, one_or_more
from rri_metrics.compare._study.roles import UNIT_WORDS
from rri_metrics.compare._study.study import Study, resolve


class LoadedStudy(NamedTuple):
    """A command's study, and what it was made from."""

    study: Study
    options: dict[str, Any]  # The arguments of the command's function.
    files: list[str]
    notes: list[Note]  # About the files. They are on standard error already.

    @property
    def resampling(self) -> Resampling:
        options = self.options
        return resampling(self.study, options["bootstrap"], options["resamples"], options["seed"])


def load(
    flags: Mapping[str, Any], *, needs_steps: bool = False, skip: Collection[str] = ()
) -> LoadedStudy:
    """Read the files that `flags` name, print the notes on them, and resolve their study.

    A pattern passes over the files whose real paths are in `skip`.
    """
    scores = distinct_names("--score", flags["scores"]) if "scores" in flags else [flags["score"]]
    options = as_options(flags, scores)
    paths = options.pop("files")
    wide, decimal = options.pop("wide", None), options.pop("decimal", None)
    step = options.get("step")
    labels, further = _labels(options, scores)
    table, notes, files = read(
        paths,
        scores,
        labels=labels,
        optional_labels=further,
        step=step,
        wide=wide,
        decimal=decimal,
        skip=skip,
    )
    for own in notes:
        note(own)
    given = {name: options[name] for name in StudyOptions.__annotations__ if name in options}
    if step is not None:
        given["step"] = "step"  # Which the reader has renamed it to.
    study = resolve(
        table, scores, given, by=options.get("by"), needs_steps=needs_steps, decimal=decimal
    )
    # JSON output also names the columns that were found without a flag.
    found = {
        role: _as_option(getattr(study.roles, role)) for role in ("policy", "task", "scene", "run")
    }
    return LoadedStudy(study, found | options, files, notes)


def _labels(options: Mapping[str, Any], scores: Collection[str]) -> tuple[list[str], list[str]]:
    """The columns that every row must have, and the further ones of a role, which may be empty."""
    roles = "policy", "task", "scene", "run", "by"
    named = [one_or_more(options[role]) for role in roles if options.get(role) is not None]
    needed = [columns[0] for columns in named]
    if options.get("unit") not in (None, "step", *UNIT_WORDS):
        needed.append(options["unit"])
    # The study says what is wrong with a column that is named twice.
    needed = [name for name in dict.fromkeys(needed) if name not in (*scores, options.get("step"))]
    return needed, [name for columns in named for name in columns[1:]]


def _as_option(columns: tuple[str, ...]) -> str | list[str] | None:
    """The columns of a role, as its option would be given."""
    if len(columns) > 1:
        return list(columns)
    return columns[0] if columns else None
