"""Logs as runs: label each writer, apply the rule on restarts, and put a step's scores in a row."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from rri_metrics._results._errors import BadFile, naming
from rri_metrics._results._folders import RunFile, check_homes, different_runs, folder_and_rank
from rri_metrics._results._labels import latest, with_config
from rri_metrics._results._names import placeholder_hint
from rri_metrics._results._paths import ResultFile
from rri_metrics._results._patterns import PART
from rri_metrics._results._pieces import Piece
from rri_metrics._results._query import STEP, Query
from rri_metrics._results._restarts import (
    abandoned_by_replays,
    cuts_by_later_writers,
    find_replays,
)
from rri_metrics._results.formats.contents import FileLog, LogWriter, RunConfig
from rri_metrics._wording import some


@dataclass
class _Opening:
    """A writer, with the labels from its path and the config that holds for it."""

    file: ResultFile
    format: str
    writer: LogWriter
    folder: str
    rank: int
    labels: dict[str, str]
    config: RunConfig = field(default_factory=dict)


def join_logs(
    logs: Sequence[tuple[ResultFile, FileLog]], query: Query
) -> tuple[list[Piece], set[str], Counter[str]]:
    """A piece per run, the paths that held a score, and how many values each lost to restarts."""
    points, openings = _stacked(logs, query)
    if points is None:
        return [], set(), Counter()
    points = _one_series_per_score(points, openings)

    _share_configs(openings)
    held = points[["writer", "name"]].drop_duplicates().to_numpy().tolist()
    # A writer with a purge step cuts its run short, even if it holds no score.
    purging = (at for at, opening in enumerate(openings) if opening.writer.purge is not None)
    runs = defaultdict(list)
    for at in sorted({*(at for at, _ in held), *purging}):
        runs[_label(openings[at], query)].append(at)
    check_homes(_run_file(openings[at], score) for at, score in held)

    is_lost = _abandoned(points, openings, list(runs.values()))
    replaced = Counter(openings[at].file.path for at in points["writer"][is_lost])
    pieces = _pieces(points[~is_lost], openings, list(runs.values()), query)
    return pieces, {openings[at].file.path for at, _ in held}, replaced


def _stacked(
    logs: Sequence[tuple[ResultFile, FileLog]], query: Query
) -> tuple[pd.DataFrame | None, list[_Opening]]:
    """The points of all logs, if any. Their `writer` is now a position among the openings."""
    openings: list[_Opening] = []
    frames, offsets = [], []
    for file, log in logs:
        if len(log.points):
            frames.append(log.points)
            offsets.append(np.full(len(log.points), len(openings)))
        openings += [_opening(file, log.format, writer, query) for writer in log.writers]
    if not frames:
        return None, openings
    points = pd.concat(frames, ignore_index=True)
    points["writer"] += np.concatenate(offsets)
    return points, openings


def _opening(file: ResultFile, format: str, writer: LogWriter, query: Query) -> _Opening:
    folder, rank = folder_and_rank(file.path)
    labels = {x: label for x, label in file.labels.items() if x != PART or x in query.labels}
    return _Opening(file, format, writer, folder, writer.rank if rank is None else rank, labels)


def _run_file(opening: _Opening, score: str) -> RunFile:
    return RunFile(opening.file, opening.labels, score, opening.folder)


def _one_series_per_score(points: pd.DataFrame, openings: Sequence[_Opening]) -> pd.DataFrame:
    """The series of an `RLRun` never mix if their labels differ.

    If some file has a plain `return`, that is meant, and `return[split=eval]` is left out.
    """
    is_titled = points["title"] != ""
    if not is_titled.any():
        return points
    is_run = np.array([opening.format == "RLRun" for opening in openings])[points["writer"]]
    points = points[~(is_titled & points["name"].isin(points["name"][is_run & ~is_titled]))]
    for score, titles in points[points["title"] != ""].groupby("name")["title"]:
        if len(found := list(titles.unique())) > 1:
            raise ValueError(
                f"{score!r} fits more than one series. Name one of {some(found, 20)}, or ask for "
                "what sets them apart as a label."
            )
    return points


def _share_configs(openings: Sequence[_Opening]) -> None:
    """Give each opening the config that the lowest rank of its run had logged by then.

    A restart may not log the config again, and other ranks log none, or their own seeds.
    """
    places = defaultdict(list)
    for opening in openings:
        folder = None if PART in opening.file.labels else opening.folder
        places[frozenset(opening.labels.items()), folder].append(opening)
    for own in places.values():
        lowest = min((x.rank for x in own if x.writer.config), default=0)
        leads = [x for x in own if x.writer.config and x.rank == lowest]
        config: RunConfig = {}
        for lead in sorted(leads, key=lambda x: x.writer.start, reverse=True):
            config |= lead.writer.config  # What is logged only later holds from the start.
        # A config counts from the start of its writer, for all writers that have not ended.
        moments = [(x.writer.start, x, True) for x in leads]
        moments += [
            (x.writer.end, x, False) for x in own if not (x.writer.config and x.rank == lowest)
        ]
        for _, opening, is_lead in sorted(moments, key=lambda moment: moment[0]):
            if is_lead:
                config = config | opening.writer.config
            opening.config = config


def _label(opening: _Opening, query: Query) -> frozenset[tuple[str, str]]:
    """Complete the labels of `opening`, and return them as the key of its run."""
    config = opening.config | {key: [label] for key, label in opening.writer.labels.items()}
    with naming(opening.file.path):
        opening.labels = with_config(opening.labels, config, query)
        for name in query.labels:
            if name not in (*opening.labels, STEP):
                keys = f"only {some(config, 30)}" if config else "nothing"
                cause = f"expected a label {name!r}, but its config has {keys}."
                raise BadFile(cause + placeholder_hint(name))
    return frozenset(opening.labels.items())


def _abandoned(
    points: pd.DataFrame, openings: Sequence[_Opening], runs: Sequence[Sequence[int]]
) -> np.ndarray:
    """Whether a restart has replaced each point. Each score and rank is judged alone."""
    steps = points["step"].to_numpy(float)
    is_lost = np.zeros(len(points), bool)
    series: defaultdict[int, dict[str, np.ndarray]] = defaultdict(dict)
    writers, scores = points["writer"].to_numpy(), points["name"].to_numpy()
    for rows in map(np.asarray, points.groupby(["writer", "name"]).indices.values()):
        at, score = writers[rows[0]], scores[rows[0]]
        series[at][score] = rows
        if not openings[at].writer.is_marked:
            is_lost[rows] = abandoned_by_replays(steps[rows], find_replays(steps[rows]))
    for run in runs:
        ranks = defaultdict(list)
        for at in run:
            ranks[openings[at].rank].append(at)
        for own in ranks.values():
            if len(own) == 1:
                continue
            for score in dict.fromkeys(score for at in own for score in series[at]):
                each = [series[at].get(score, np.empty(0, int)) for at in own]
                lost = _replaced([openings[at] for at in own], [steps[x] for x in each], score)
                is_lost[np.concatenate(each)] |= np.concatenate(lost)
    return is_lost


def _replaced(
    openings: Sequence[_Opening], steps: Sequence[np.ndarray], score: str
) -> list[np.ndarray]:
    """For the steps of each opening, whether a later one goes back to them."""
    firsts = []
    for opening, own in zip(openings, steps, strict=True):
        purge = np.inf if opening.writer.purge is None else opening.writer.purge
        firsts.append(min([purge, *own[:1]]))
    cuts = cuts_by_later_writers(*_spans(openings), np.array(firsts, float))
    lost = [own >= cut for own, cut in zip(steps, cuts, strict=True)]
    _check_no_file_vanishes(openings, lost, score)
    return lost


def _check_no_file_vanishes(
    openings: Sequence[_Opening], lost: Sequence[np.ndarray], score: str
) -> None:
    """If `b.jsonl` would replace all of `a.jsonl`, they are two runs, since someone named them.

    Event files are named by their library, which opens a new one for each restart.
    """
    named: dict[str, RunFile] = {}
    surviving = set()
    for opening, is_lost in zip(openings, lost, strict=True):
        if len(is_lost) and opening.format != "TensorBoard" and PART not in opening.file.labels:
            named[opening.file.path] = _run_file(opening, score)
            if not is_lost.all():
                surviving.add(opening.file.path)
    if len(named) > 1 and len(surviving) < len(named):
        raise different_runs(list(named.values()))


def _spans(openings: Sequence[_Opening]) -> tuple[np.ndarray, np.ndarray]:
    """The start and the end of each.

    An `RLRun` is resumed in its own file. Episodes in another file are thus another worker's,
    whenever it wrote them, unless they are in a later part.
    """
    starts = np.array([opening.writer.start for opening in openings], float)
    ends = np.array([opening.writer.end for opening in openings], float)
    parts = defaultdict(list)
    for at, opening in enumerate(openings):
        if opening.writer.has_episodes:
            parts[opening.file.labels.get(PART)].append(at)
    for own in parts.values():
        starts[own], ends[own] = starts[own].min(), ends[own].max()
    return starts, ends


def _pieces(
    points: pd.DataFrame, openings: Sequence[_Opening], runs: Sequence[Sequence[int]], query: Query
) -> list[Piece]:
    """Each episode is a row. So is each rank's step, once for each time that it was written."""
    run_of = np.zeros(len(openings), int)
    for number, run in enumerate(runs):
        run_of[list(run)] = number
    starts = np.array([opening.writer.start for opening in openings])
    points = points.take(np.argsort(starts[points["writer"]], kind="stable"))
    writers = points["writer"].to_numpy()
    has_episodes = np.array([opening.writer.has_episodes for opening in openings])
    points = points.assign(
        run=run_of[writers],
        rank=np.array([opening.rank for opening in openings])[writers],
        owner=np.where(has_episodes[writers], writers, -1),  # Each numbers its own episodes.
    )
    keys = ["run", "step", "rank", "owner", "episode"]
    points["repeat"] = points.groupby([*keys, "name"]).cumcount()
    rows = points.pivot(index=[*keys, "repeat"], columns="name", values="value").sort_index()
    columns = {STEP: rows.index.get_level_values("step").to_numpy(float)}
    columns |= {score: rows[score].to_numpy(float) for score in query.scores if score in rows}
    table = pa.table(columns)
    bounds = np.searchsorted(rows.index.get_level_values("run"), np.arange(len(runs) + 1))
    pieces = []
    for run, start, end in zip(runs, bounds, bounds[1:], strict=False):
        last = max((openings[at] for at in run), key=lambda opening: opening.writer.start)
        if start < end:
            own, config = table[start:end], latest(last.config)
            pieces.append(Piece(last.file, last.labels, own, config, STEP, is_ordered=True))
    return pieces
