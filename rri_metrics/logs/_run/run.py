"""`RLRun`: the series and attributes of a reinforcement-learning run, in one SQLite file."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from multiprocessing.util import Finalize
from typing import NamedTuple, SupportsIndex, TypeAlias

import numpy as np
from torch import Tensor

from rri_metrics._inputs import TensorLike
from rri_metrics._typing import DataFrame
from rri_metrics.logs._logdict.core import logdict
from rri_metrics.logs._run import arguments, messages
from rri_metrics.logs._run.arguments import Attribute, AttributeValue, FinishedEpisodes
from rri_metrics.logs._run.database import Database, SqlRow
from rri_metrics.logs._run.messages import JsonObject
from rri_metrics.logs._run.points import NO_EPISODE, Coordinate, SeriesPoints
from rri_metrics.logs._run.queue import Call
from rri_metrics.logs._run.reading import SeriesInfo, find, find_one, frame_of, info_of, logs_of
from rri_metrics.logs._run.series import (
    ENVIRONMENT_STEP,
    EPISODE,
    ML_STEP,
    Rules,
    StoredSeries,
    Write,
)
from rri_metrics.logs._run.store import RunStore
from rri_metrics.logs._sinks.base import Arrays, Scalars, Settings, Sink, flatten

Env: TypeAlias = str | SupportsIndex
Envs: TypeAlias = Env | Sequence[Env] | Tensor | np.ndarray
SeriesLabels: TypeAlias = Mapping[str, str] | None


class Latest(NamedTuple):
    """The highest RL step and episode that hold a point; None where there is none."""

    rl_step: int | None
    episode: int | None


class Applied(NamedTuple):
    """How many points were stored and how many were duplicates, and the latter as `rlSeries`."""

    stored: int
    duplicates: int
    dropped: list[JsonObject]


class RLRun(Sink):
    """A durable store for the series and environment attributes of one run.

    A series is identified by its name, scale, labels and environment. A call that raises stores
    nothing. What `flush` or `close` acknowledged survives the death of the process.

    As a sink, the run stores per-update metrics with `write`, and commits them within about a
    second. Steps must increase for each name, but a second `write` at the last step replaces a
    value that this object wrote. Only `write` and `write_config` keep to rank 0.

    Args:
        path: The SQLite file, which is created or continued. Without it, the run is in memory.
        all_ranks: Let `write` and `write_config` work on every rank.
        verify: Check the whole file when opening it. Each read checks its own rows in any case.
        read_only: Never create or change the run, which others may be writing. SQLite's side
            files may still appear beside it.

    Raises:
        FileNotFoundError: With `read_only`, there is no such file.
        ValueError: The file is foreign, damaged or from a newer release. It is left untouched.

    Example:
        >>> with RLRun() as run:
        ...     run.log_env_steps("reward", [0.0, 1.0], env="maze", rl_step=0, episode=0)
        ...     run.log_env_steps("reward", [5.0], env="maze", rl_step=1, episode=0)
        ...     run.series("reward", env="maze").env_step["reward"]
        tensor([0, 1, 2])
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        all_ranks: bool = False,
        verify: bool = True,
        read_only: bool = False,
    ) -> None:
        super().__init__(all_ranks=all_ranks)
        self._store = RunStore(lambda: Database(path, verify=verify, read_only=read_only))
        self._database = self._store.database
        # Unlike `weakref.finalize`, this also runs at the end of a `multiprocessing` worker.
        Finalize(self, self._store.close, exitpriority=0)

    def __repr__(self) -> str:
        # From memory alone: a debugger or a traceback may ask in the middle of a call.
        database = self._database
        place = "in memory" if database.path is None else repr(str(database.path))
        if database.read_only:
            place += ", read-only"
        if self._closed:
            place += ", closed"
        return f"<{type(self).__name__} {place}>"

    def log_episodes(
        self,
        name: str,
        values: TensorLike,
        *,
        env: Envs,
        rl_step: SupportsIndex,
        episode: TensorLike,
        labels: SeriesLabels = None,
        ordered: bool = True,
        timestamp: TensorLike | None = None,
    ) -> None:
        """Store one value per episode.

        Args:
            name: The name of the series.
            values: A number or `[n]` values. Float32 and narrower floats are stored as float32,
                all else as float64. An integer above 2**53 is refused.
            env: A name or number, or a list of them with one value each. A name has at most 128
                bytes, `/` in it is read as `-`, and a number stands for its digits.
            rl_step: The training progress, which never decreases within a series.
            episode: The first episode number, or one per value.
            labels: Strings that tell series of one name apart.
            ordered: Whether episodes must increase. Otherwise they must only be new, and each
                that comes out of order costs a commit.
            timestamp: Milliseconds since 1970, for all values or one per value. By default, now.
        """
        array = arguments.floats("values", values)
        envs = arguments.env_names(env, len(array))
        episodes = _minor_steps("episode", episode, envs, len(array))
        points = _points(array, rl_step, episodes, episodes, timestamp)
        names, labels_json = [arguments.text("name", name)], arguments.labels_json(labels)
        self._store.add(Call(names, EPISODE, labels_json, envs, Rules(bool(ordered)), *points))

    def log_finished(
        self, episodes: FinishedEpisodes, *, rl_step: SupportsIndex, prefix: str = ""
    ) -> None:
        """Store what `EpisodeTracker.update` returned, as `return`, `length` and each extra.

        With agents, the returns are `return/<agent>`. The environments are named `<rank>-<index>`.
        An episode keeps the tracker's number if that is beyond all stored ones, and otherwise gets
        the next one, so ranks and resumed runs never collide.

        Args:
            episodes: The tracker's result, which may be empty.
            rl_step: The training progress, which never decreases.
            prefix: Text in front of each name, such as `"eval/"`. No separator is added.
        """
        names, indices, numbers, values = arguments.finished(episodes, prefix)
        rank = self._current_rank()
        envs = [f"{rank}-{index}" for index in indices]
        points = _points(values, rl_step, numbers, numbers, None)
        self._store.add(Call(names, EPISODE, "{}", envs, Rules(), *points), renumber=True)

    def log_env_steps(
        self,
        name: str,
        values: TensorLike,
        *,
        env: Envs,
        rl_step: SupportsIndex,
        episode: TensorLike | None = None,
        env_steps: TensorLike | None = None,
        from_one: bool = False,
        labels: SeriesLabels = None,
        ordered: bool = True,
        timestamp: TensorLike | None = None,
    ) -> None:
        """Store one value per environment step. Other arguments are as in `log_episodes`.

        Args:
            episode: The episode of all values, or one per value. Give it always or never.
            env_steps: Your own number of the first step, or one per value. Give it always or
                never. Going back to 0 or 1 restarts the episode, and discards its earlier steps.
                Without it the run counts, from 0 in each episode.
            from_one: Count the steps of each episode from 1.
            ordered: Whether steps and counted episodes must increase.
        """
        array = arguments.floats("values", values)
        envs = arguments.env_names(env, count := len(array))
        episodes = NO_EPISODE if episode is None else arguments.indices("episode", episode, count)
        minors = 0 if env_steps is None else _minor_steps("env_steps", env_steps, envs, count)
        rules = Rules(bool(ordered), episode is not None, env_steps is not None, bool(from_one))
        points = _points(array, rl_step, episodes, minors, timestamp)
        names, labels_json = [arguments.text("name", name)], arguments.labels_json(labels)
        self._store.add(Call(names, ENVIRONMENT_STEP, labels_json, envs, rules, *points))

    def set_env_attributes(
        self, env: Env, attributes: Mapping[str, object], *, episode: SupportsIndex | None = None
    ) -> None:
        """Set attributes from `episode` on, or from the start. They are durable at once.

        Values are str, int, float or bool. The keys of nested mappings are joined with `/`.
        The paths `environment_id`, `latest_episode` and `latest_rl_step` are reserved.
        """
        name = arguments.env_name(env)
        number = NO_EPISODE if episode is None else arguments.index("episode", episode)
        items = flatten("attributes", attributes).items()
        checked = [arguments.attribute(name, number, path, value) for path, value in items]
        self._store.transact(lambda: self._put_attributes(checked), write=True, flush=False)

    def apply(self, update: Mapping[str, object]) -> Applied:
        """Store a JSON message with `rlSeries` and `envAttrUpdates`, durably, or none of it.

        Duplicates are dropped and reported, so a message may be sent again. Where the run counts,
        minor steps are compared within one RL step and episode. Steps 0 and 1 that come again with
        their stored values and timestamps restart nothing. An unknown field refuses the message.
        """
        writes, attributes, digest = messages.parse(update)

        def store() -> list[Write]:
            self._put_attributes(attributes)
            return self._store.writer.apply(writes, digest)

        dropped = self._store.transact(store, write=True)
        sent, duplicates = (sum(w.points.size for w in part) for part in (writes, dropped))
        return Applied(sent - duplicates, duplicates, messages.series_json(dropped))

    def rewind(self, rl_step: SupportsIndex) -> None:
        """Keep the points up to `rl_step` and drop all later ones, durably, or none of them.

        Call it to resume from an older checkpoint: once per file, before any rank logs.
        Attributes and the config have no RL step, and stay. Steps that a restart of their episode
        discarded do not come back.
        """
        last = arguments.index("rl_step", rl_step)
        self._store.transact(lambda: self._store.writer.rewind(last), write=True)

    def flush(self) -> None:
        """Commit all that was logged.

        Raises:
            OSError: The disk is full, or the file was deleted. The points wait for another try.
        """
        self._store.flush()

    def series(
        self,
        name: str,
        *,
        env: Env | None = None,
        labels: SeriesLabels = None,
        scale: str | None = None,
        episode: SupportsIndex | None = None,
    ) -> logdict:
        """One series under the key `name`, with the axes `rl_step`, `episode` and `env_step`.

        An axis that the series does not have is absent.

        Args:
            name: The name of the series.
            env: Its environment; None for a per-update metric.
            labels: All of its labels.
            scale: `"EPISODE"` or `"ENVIRONMENT_STEP"`, needed if the name is on both.
            episode: Read this episode alone.

        Raises:
            KeyError: There is no such series.
        """
        return self._store.transact(
            lambda: logs_of(find_one(self._database, name, env, labels, scale), episode)
        )

    def to_frame(
        self,
        name: str | None = None,
        *,
        env: Env | None = None,
        labels: SeriesLabels = None,
        scale: str | None = None,
    ) -> DataFrame:
        """A pandas table with a row per point, of all series that match the given arguments.

        Its columns are `name`, `scale`, `labels` (as JSON), `env`, `rl_step`, `episode`,
        `env_step`, `timestamp` and `value`. The rows come series by series, as in `list_series`,
        and within one by episode, RL step and environment step.
        """
        found = find(self._database, name, env, labels, scale)
        return self._store.transact(lambda: frame_of(found))

    def list_series(self) -> list[SeriesInfo]:
        """The `name`, `scale`, `labels`, `env` and number of `points` of each, oldest first."""
        return self._store.transact(lambda: list(map(info_of, find(self._database))))

    def environments(self) -> list[str]:
        """The sorted names of all environments with a series or an attribute."""
        sql = "SELECT env FROM series WHERE env != '' UNION SELECT env FROM attributes ORDER BY env"
        return [env for [env] in self._store.transact(lambda: list(self._database.execute(sql)))]

    def latest(self, env: Env | None = None) -> Latest:
        """The last `rl_step` and `episode` in the series of `env`, or in those of the whole run."""
        cursors = self._store.transact(lambda: [s.cursor for s in find(self._database, env=env)])
        return Latest(
            max((cursor.rl_step for cursor in cursors), default=None),
            max((c.top_episode for c in cursors if c.top_episode != NO_EPISODE), default=None),
        )

    def env_attributes(
        self, env: Env, *, episode: SupportsIndex | None = None
    ) -> dict[str, AttributeValue]:
        """The attributes in effect in `episode`; without one, the newest of each."""
        last = 2**63 - 1 if episode is None else arguments.index("episode", episode)
        found = self._attributes(arguments.env_name(env), last)
        return {attribute.path: attribute.value for attribute in found}

    def config(self) -> Settings:
        """What `write_config` stored. A later value replaces an earlier one of its key."""
        return {json.loads(key): json.loads(value) for key, value in self._rows("config")}

    def export(self) -> Iterator[JsonObject]:
        """All attributes and RL series, as messages for `apply` of at most 10,000 values each."""
        for env in self.environments():
            attributes = self._attributes(env)
            for start in range(0, len(attributes), messages.MAX_VALUES):
                yield messages.attributes_message(attributes[start : start + messages.MAX_VALUES])
        found = self._store.transact(
            lambda: [(s, s.chunks.numbers()) for s in find(self._database)], flush=False
        )
        for series, numbers in found:
            if series.key.scale != ML_STEP:
                # A transaction for each, so that none is open while the caller has control.
                chunks = (part for number in numbers for part in self._chunk(series, number))
                yield from messages.series_messages(series.key, series.rules, chunks)

    def _chunk(self, series: StoredSeries, number: int) -> list[SeriesPoints]:
        found = series.chunks.select("number = ?", number)
        return self._store.transact(lambda: [points for _, points in found], flush=False)

    def _rows(self, table: str, clause: str = "", *parameters: object) -> list[SqlRow]:
        found = self._database.rows(table, clause, *parameters)
        return self._store.transact(lambda: list(found), flush=False)

    def _attributes(self, env: str, last_episode: int = 2**63 - 1) -> list[Attribute]:
        where = "WHERE env = ? AND episode <= ? ORDER BY episode, path"
        rows = self._rows("attributes", where, env, last_episode)
        return [Attribute(env, episode, path, json.loads(text)) for _, episode, path, text in rows]

    def _put_attributes(self, attributes: Iterable[Attribute]) -> None:
        for *place, value in attributes:
            self._database.put("attributes", *place, json.dumps(value))

    def _write(self, scalars: Scalars, arrays: Arrays, step: int) -> None:
        names = [arguments.text("name", name) for name in scalars]
        values = np.array([arguments.exact_float(name, value) for name, value in scalars.items()])
        points = _points(values, step, NO_EPISODE, step, None)
        self._store.add(Call(names, ML_STEP, "{}", [""], Rules(), *points))

    def _write_config(self, config: Settings) -> None:
        def store() -> None:
            for key, value in config.items():
                self._database.put("config", json.dumps(key), json.dumps(value))

        self._store.transact(store, write=True, flush=False)

    def _close(self) -> None:
        self._store.flush()
        self._store.close()


def _minor_steps(argument: str, value: object, envs: Sequence[str], count: int) -> Coordinate:
    """One number is the first of several in one series, and is shared across series."""
    return (arguments.consecutive if len(envs) == 1 else arguments.indices)(argument, value, count)


def _points(
    values: np.ndarray, rl_step: object, episodes: Coordinate, minors: Coordinate, timestamp: object
) -> tuple[np.ndarray, int, Coordinate, Coordinate, Coordinate]:
    """The last fields of a `Call`."""
    times = arguments.timestamps(timestamp, len(values))
    return values, arguments.index("rl_step", rl_step), episodes, minors, times
