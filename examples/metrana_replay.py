"""Replay a run through the Metrana client in its offline mode, which fills a spool on disk.

Run: python examples/metrana_replay.py outputs/resumable_run/run.db [--out outputs/metrana_replay]
"""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import metrana  # type: ignore[import-untyped]
import numpy as np
from metrana.migrate.names import build_name_map, sanitize_run_name  # type: ignore[import-untyped]

from rri_metrics.logs import RLRun

NOWHERE = "http://127.0.0.1:0"  # offline, the client calls no server
TYPES = {"stringValue": str, "intValue": int, "floatValue": float, "boolValue": bool}


class Names:
    """Metrana refuses whitespace, brackets and more. Its own mapping keeps similar names apart."""

    def __init__(self, run: RLRun) -> None:
        series, envs = run.list_series(), run.environments()
        words = {word for info in series for pair in info.labels.items() for word in pair}
        paths = {path for env in envs for path in run.env_attributes(env)}
        self.series = accepted({info.name for info in series})
        self.words, self.paths = accepted(words), accepted(paths)
        # An environment is also part of a URL, as a run's name is.
        self.envs = {old: sanitize_run_name(new) for old, new in accepted(envs, 128).items()}
        if len(set(self.envs.values())) < len(envs):
            raise SystemExit(f"Metrana would take two environments for one: {self.envs}")


def accepted(names: Iterable[str], max_bytes: int = 256) -> dict[str, str]:
    mapping = build_name_map(list(names), max_bytes)
    for old, new in mapping.changed.items():
        print(f"{old!r} becomes {new!r}.")
    return dict(mapping.names)


def replay_batch(series: dict[str, Any], batch: dict[str, Any], names: Names) -> None:
    field, dtype = ("values", "float64") if "values" in batch else ("valuesF32", "float32")
    values = np.array(batch[field], dtype)
    if "minorSteps" in batch:
        minors = np.array(batch["minorSteps"], np.int64)
    else:
        minors = int(batch["firstMinorStep"]) + np.arange(len(values))
    times = np.array(batch.get("timestampsMillis") or [batch["timestampMillis"]] * len(values), int)
    name, rl_step = names.series[series["metricName"]], int(batch["rlStep"])
    labels = {names.words[k]: names.words[v] for k, v in series.get("labels", {}).items()}
    shared = {"env_id": names.envs[series["environmentId"]], "labels": labels, "dtype": dtype}
    if series["scale"] == "EPISODE":
        for value, episode, time in zip(values, minors.tolist(), times.tolist(), strict=True):
            metrana.log_rl_episode(name, value, rl_step, episode=episode, timestamp=time, **shared)
        return
    metrana.log_rl_environment_step(
        name,
        values,
        rl_step,
        episode=int(batch["episode"]) if "episode" in batch else None,
        env_step=minors if batch.get("treatMinorsAsFlatSteps") else None,
        auto_start_from_one=batch.get("envStepsFromOne", False),
        timestamp=times,
        **shared,
    )


def replay(run: RLRun) -> None:
    names = Names(run)
    for message in run.export():
        for update in message.get("envAttrUpdates", []):
            env, episode = names.envs[update["environmentId"]], update.get("episode")
            attributes = {
                names.paths[attribute["path"]]: kind(attribute[field])
                for attribute in update["attributes"]
                for field, kind in TYPES.items()
                if field in attribute
            }
            metrana.log_env_attributes(env, attributes, None if episode is None else int(episode))
        for series in message.get("rlSeries", []):
            for batch in series["rlStepBatches"]:
                replay_batch(series, batch, names)
    for info in run.list_series():
        if info.scale == "ML_STEP":  # these are not part of the messages
            logs = run.series(info.name)
            steps = logs.rl_step[info.name]
            metrana.log(names.series[info.name], logs[info.name], step=steps, dtype="float64")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the file of an RLRun")
    parser.add_argument("--out", type=Path, default=Path("outputs/metrana_replay"))
    args = parser.parse_args()
    if not args.run.is_file():
        parser.error(f"{args.run} does not exist; examples/resumable_run.py makes a run.")
    with RLRun(args.run, read_only=True) as run:
        metrana.init(
            "local",
            "rri-metrics",
            sanitize_run_name(args.run.stem),
            init_mode="offline",
            disk=args.out,
            api_key="unused",
            ingestion_url=NOWHERE,
            artifact_api_url=NOWHERE,
            query_api_url=NOWHERE,
            capture_system_metrics=False,
        )
        try:
            replay(run)
        finally:
            info = metrana.close()
    assert info is not None
    print(
        f"Spooled {info.metrics.rl_float_points_disk_persisted} RL points, "
        f"{info.metrics.float_points_disk_persisted} per-update points and "
        f"{info.metrics.env_attribute_updates_disk_persisted} attributes in {args.out}."
    )


if __name__ == "__main__":
    main()
