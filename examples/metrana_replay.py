"""Replay a run through the Metrana client in its offline mode, which fills a spool on disk.

Run: python examples/metrana_replay.py outputs/resumable_run/run.db [--out outputs/metrana_replay]
"""

import argparse
from pathlib import Path
from typing import Any

import metrana  # type: ignore[import-untyped]
import numpy as np

from rri_metrics.logs import RLRun

NOWHERE = "http://127.0.0.1:0"  # offline, the client calls no server
TYPES = {"stringValue": str, "intValue": int, "floatValue": float, "boolValue": bool}


def replay_batch(series: dict[str, Any], batch: dict[str, Any]) -> None:
    field, dtype = ("values", "float64") if "values" in batch else ("valuesF32", "float32")
    values = np.array(batch[field], dtype)
    if "minorSteps" in batch:
        minors = np.array(batch["minorSteps"], np.int64)
    else:
        minors = int(batch["firstMinorStep"]) + np.arange(len(values))
    times = np.array(batch.get("timestampsMillis") or [batch["timestampMillis"]] * len(values), int)
    name, rl_step = series["metricName"], int(batch["rlStep"])
    shared = {"env_id": series["environmentId"], "labels": series.get("labels"), "dtype": dtype}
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
    for message in run.export():
        for update in message.get("envAttrUpdates", []):
            env, episode = update["environmentId"], update.get("episode")
            attributes = {
                attribute["path"]: kind(attribute[field])
                for attribute in update["attributes"]
                for field, kind in TYPES.items()
                if field in attribute
            }
            metrana.log_env_attributes(env, attributes, None if episode is None else int(episode))
        for series in message.get("rlSeries", []):
            for batch in series["rlStepBatches"]:
                replay_batch(series, batch)
    for info in run.list_series():
        if info.scale == "ML_STEP":  # these are not part of the messages
            logs = run.series(info.name)
            metrana.log(info.name, logs[info.name], step=logs.rl_step[info.name], dtype="float64")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the file of an RLRun")
    parser.add_argument("--out", type=Path, default=Path("outputs/metrana_replay"))
    args = parser.parse_args()
    if not args.run.is_file():
        parser.error(f"{args.run} does not exist; examples/resumable_run.py makes a run.")
    with RLRun(args.run) as run:
        metrana.init(
            "local",
            "rri-metrics",
            args.run.stem,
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
