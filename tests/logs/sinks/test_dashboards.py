"""What the real clients store, offline."""

import gzip
import json
import math
import multiprocessing
import resource
import struct
import sys
import threading
import warnings
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch

from rri_metrics.logs import MlflowSink, TensorBoardSink, WandbSink
from tests.support import raises, run_ranks

NOWHERE = "http://127.0.0.1:9"
SCALARS = {"loss/speaker_0": torch.tensor(0.25), "p99.9": torch.tensor(3), "nan": math.nan}
ARRAYS = {
    "returns": torch.tensor([0.0, 1.0, 64.0, math.nan]),
    "none": torch.zeros(0),
    "holes": [math.inf],
}
COUNTS = [1, 1] + [0] * 61 + [1]


def events_in(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(folder)).Reload()


def test_tensorboard_folder(tmp_path):
    pytest.importorskip("tensorboard")
    with TensorBoardSink(tmp_path) as sink:
        sink.write_config({"name": "*a*"})
        sink.write(SCALARS | ARRAYS, 2**40)
        sink.write({"huge": 1e300, "wide": np.array([-1e200, 1e200])}, 2**40)
    events = events_in(tmp_path)
    stored = {tag: events.Scalars(tag)[0].value for tag in events.Tags()["scalars"]}
    assert stored == pytest.approx(
        {"loss/speaker_0": 0.25, "p99.9": 3, "nan": math.nan, "huge": math.inf}, nan_ok=True
    )
    assert events.Tags()["histograms"] == ["returns", "wide"]
    [event] = events.Histograms("returns")
    bins = event.histogram_value
    assert event.step == events.Scalars("p99.9")[0].step == 2**40
    assert (bins.min, bins.max, bins.num, bins.sum, bins.sum_squares) == (0, 64, 3, 65, 4097)
    assert (bins.bucket, bins.bucket_limit) == (COUNTS, list(range(1, 65)))
    [text] = events.Tensors("config/text_summary")[0].tensor_proto.string_val
    assert text == b'    {\n      "name": "*a*"\n    }'


def test_tensorboard_writer_is_flushed_and_stays_open(tmp_path):
    with pytest.importorskip("torch.utils.tensorboard").SummaryWriter(tmp_path) as writer:
        with TensorBoardSink(writer) as sink:
            sink.write({"a": 1}, 5)
        assert events_in(tmp_path).Scalars("a")[0].step == 5
        assert writer.all_writers is not None


def fill_the_disk(rank, world, folder):
    from torch.utils.tensorboard import SummaryWriter

    threading.excepthook = lambda _: None  # a SummaryWriter's thread dies loudly
    unlimited, values, stored = resource.getrlimit(resource.RLIMIT_FSIZE), {"a": 1, "b": 2}, {}
    for name in "200", "250", "300", "writer":
        sink = TensorBoardSink(SummaryWriter(folder / name) if name == "writer" else folder / name)
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(name.replace("writer", "300")), -1))
        with pytest.raises(OSError):
            for step in range(50):
                sink.write(values, step)
        resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
        sink.write(values, 99)
        sink.close()
        stored[name] = [*range(step), 99]
    return stored


def test_tensorboard_recovers_from_a_full_disk(tmp_path):
    pytest.importorskip("tensorboard")
    [stored] = run_ranks(1, fill_the_disk, tmp_path, timeout=60)
    for name, steps in stored.items():
        assert [event.step for event in events_in(tmp_path / name).Scalars("b")] == steps
        assert len(list((tmp_path / name).iterdir())) == (2 if name == "writer" else 1)


def test_tensorboard_in_a_remote_folder(tmp_path):
    pytest.importorskip("tensorboard")
    with TensorBoardSink(tmp_path.as_uri()) as sink:
        sink.write({"a": 1}, 5)
    assert events_in(tmp_path).Scalars("a")[0].step == 5


def test_tensorboard_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with raises(ModuleNotFoundError, r"rri-metrics\[tensorboard\]"):
        TensorBoardSink(tmp_path)


@pytest.fixture
def start_wandb(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_BASE_URL", NOWHERE)
    for folder in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{folder}", str(tmp_path))
    wandb = pytest.importorskip("wandb")
    quiet = {
        "silent": True,
        "console": "off",
        "x_disable_stats": True,
        "x_disable_meta": True,
        "x_disable_machine_info": True,
        "x_stats_coreweave_metadata_base_url": NOWHERE,
    }
    yield lambda **settings: wandb.init(settings=wandb.Settings(**quiet, **settings))
    wandb.teardown()


@pytest.fixture
def wandb_run(start_wandb):
    return start_wandb()


def wandb_records(run, folder, kind):
    """The records of one kind in the run's file: a LevelDB log of protobuf messages."""
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record

    run.finish()
    wandb.teardown()
    [file] = folder.glob("wandb/offline-run-*/*.wandb")
    data, at, message, records = file.read_bytes(), 7, b"", []
    while at + 7 <= len(data):
        size, part = struct.unpack_from("<HB", data, at + 4)
        message += data[at + 7 : at + 7 + size]
        at += 7 + size
        if part in (1, 4):  # whole, or the last of several parts
            records.append(Record.FromString(message))
            message = b""
        if -at % 32768 < 7:
            at += -at % 32768
    return [getattr(record, kind) for record in records if record.HasField(kind)]


def decoded(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_wandb(wandb_run, tmp_path):
    with WandbSink(wandb_run) as sink:
        sink.write_config({"gamma": 0.9})
        sink.write_config({"gamma": 0.99, "net": {"width": 8}})
        sink.write(SCALARS, 10)
        sink.write(ARRAYS, 10)
        wandb_run.log({"own": 1}, step=10)
        sink.write({"late": 1}, 3)
        sink.write({"late": 2}, 4)
        sink.write({"late": 3}, 20)
        for name in ("_step", "a*"):
            with raises(ValueError, "W&B does not reserve"):
                sink.write({"lost": 1, name: 1}, 21)

    first, *rest = (decoded(row.item) for row in wandb_records(wandb_run, tmp_path, "history"))
    assert (first["_step"], first["rri_metrics/step"]) == (0, 10)
    assert (first["loss/speaker_0"], first["p99.9"]) == (0.25, 3)
    assert (rest[0]["_step"], rest[0]["own"]) == (10, 1)
    assert math.isnan(first["nan"])
    assert (first["returns._type"], first["returns.values"]) == ("histogram", COUNTS)
    assert first["returns.bins"] == list(range(65))
    assert not [key for key in first if key.startswith(("none", "holes"))]
    late = [(row["rri_metrics/step"], row["late"]) for row in rest if "late" in row]
    assert late == [(3, 1), (4, 2), (20, 3)]
    axes = {m.name: m.step_metric for m in wandb_records(wandb_run, tmp_path, "metric")}
    assert axes["late"] == axes["p99.9"] == "rri_metrics/step"
    updates = [decoded(config.update) for config in wandb_records(wandb_run, tmp_path, "config")]
    assert {"gamma": 0.99, "net": {"width": 8}} in updates


def history(run, folder):
    return [decoded(row.item) for row in wandb_records(run, folder, "history")]


@pytest.mark.parametrize("ours_first", [False, True])
def test_the_user_keeps_all_their_rows_and_we_ours(start_wandb, tmp_path, ours_first):
    """Our steps are far ahead of the user's, then behind, and the user's have gaps."""
    run = start_wandb()
    sinks = WandbSink(run), WandbSink(run)
    pairs = [(0, 1000), (1, 2000), (2, 3000), (10, 1), (11, 2), (12, 0)]
    for own, step in pairs:
        if not ours_first:
            run.log({"own": own}, step=own)
        for name, sink in zip("ab", sinks, strict=True):
            sink.write({name: -step}, step)
        if ours_first:
            run.log({"own": own}, step=own)
    rows = history(run, tmp_path)  # no sink was closed
    assert [(row["_step"], row["own"]) for row in rows if "own" in row] == [
        (own, own) for own, _ in pairs
    ]
    ours = [(row["rri_metrics/step"], row["a"], row["b"]) for row in rows if "a" in row]
    assert ours == [(step, -step, -step) for _, step in pairs]


def test_beside_a_user_who_gives_no_step_or_logs_nothing(wandb_run, tmp_path):
    with WandbSink(wandb_run) as sink:
        for step in range(150):
            sink.write({"a": step}, 1000 - step)
            if step < 5:
                wandb_run.log({"own": step})
    rows = history(wandb_run, tmp_path)
    assert [(row["_step"], row["own"]) for row in rows[:5]] == [(i, i) for i in range(5)]
    assert [(row["rri_metrics/step"], row["a"]) for row in rows] == [
        (1000 - step, step) for step in range(150)
    ]


def test_wandb_in_a_forked_child(wandb_run, tmp_path):
    with WandbSink(wandb_run) as sink:
        sink.write({"parent": 1}, 0)
        child = multiprocessing.get_context("fork").Process(target=sink.write, args=({"a": 2}, 1))
        child.start()
        child.join(30)
        child.kill()
        assert child.exitcode == 0
        sink.write({"parent": 3}, 2)
    rows = history(wandb_run, tmp_path)
    assert [(row["rri_metrics/step"], row.get("a", row.get("parent"))) for row in rows] == [
        (0, 1), (1, 2), (2, 3)
    ]  # fmt: skip


def test_a_disabled_run_takes_steps_in_any_order(start_wandb, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    with start_wandb() as run, WandbSink(run) as sink:
        for step in 5, 1, 2:
            sink.write({"late": step}, step)
        assert run.summary["late"] == 2


class WandbServer(BaseHTTPRequestHandler):
    """As much of W&B's server as a run needs: shared mode cannot be offline."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(gzip.decompress(body) if body.startswith(b"\x1f\x8b") else body)
        lines = request.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
        self.server.rows += map(json.loads, lines)
        project = {"name": "p", "entity": {"name": "e"}}
        answers = {
            "upsertBucket": {"bucket": {"id": "1", "name": "run", "project": project}},
            "createRunFiles": {"files": []},
        }
        asked = {name: data for name, data in answers.items() if name in request.get("query", "")}
        reply = json.dumps({"data": asked})
        self.send_response(200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply.encode())

    def log_message(self, *_):
        pass


def test_wandb_in_shared_mode(start_wandb, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), WandbServer) as server:
        server.rows = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        monkeypatch.setenv("WANDB_MODE", "shared")
        with start_wandb(init_timeout=30) as run, WandbSink(run) as sink:
            for step in 5, 2, 9:
                sink.write({"loss": -step}, step)
        server.shutdown()
    rows = [(row["rri_metrics/step"], row["loss"]) for row in server.rows]
    assert rows == [(5, -5), (2, -2), (9, -9)]


@pytest.fixture
def mlflow_run(tmp_path, monkeypatch):
    for switch in ("DISABLE_TELEMETRY", "ALLOW_FILE_STORE"):
        monkeypatch.setenv(f"MLFLOW_{switch}", "true")
    client = pytest.importorskip("mlflow").MlflowClient((tmp_path / "store").as_uri())
    return client, client.create_run(client.create_experiment("sinks")).info.run_id


def test_mlflow(mlflow_run):
    client, run_id = mlflow_run
    with MlflowSink(client, run_id) as sink, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        sink.write_config({"net": {"width": 8}, "env": "CartPole"})
        sink.write(SCALARS | ARRAYS | {"return/(red)": True}, 7)
        sink.write(ARRAYS | {"p99.9": 4}, 2)
    assert sum("cannot store arrays" in str(warning.message) for warning in caught) == 1
    run = client.get_run(run_id)
    assert run.info.status == "RUNNING"
    assert run.data.params == {"net/width": "8", "env": "CartPole"}
    assert run.data.metrics == pytest.approx(
        {"loss/speaker_0": 0.25, "p99.9": 3, "nan": math.nan, "return/_red_": 1}, nan_ok=True
    )
    history = client.get_metric_history(run_id, "p99.9")
    assert {point.step: point.value for point in history} == {7: 3, 2: 4}


def test_mlflow_cuts_a_long_parameter(mlflow_run):
    client, run_id = mlflow_run
    MlflowSink(client, run_id).write_config({"long": "x" * 6001})
    assert client.get_run(run_id).data.params == {"long": "x" * 6000}


def test_mlflow_takes_more_than_one_batch(mlflow_run):
    client, run_id = mlflow_run
    metrics, params = {f"m{i}": i for i in range(1001)}, {f"p{i}": str(i) for i in range(101)}
    with MlflowSink(client, run_id) as sink:
        sink.write(metrics, 0)
        sink.write_config(params)
    data = client.get_run(run_id).data
    assert (data.metrics, data.params) == (metrics, params)


@pytest.mark.parametrize("name", ["a//b", "/a", "a/", "a/../b", "..a", ".", "x" * 251])
def test_mlflow_names_are_refused_as_its_client_would(mlflow_run, name):
    from mlflow import MlflowException

    client, run_id = mlflow_run
    with pytest.raises(MlflowException):
        client.log_metric(run_id, name, 1)
    with raises(ValueError, "a name that MLflow accepts"):
        MlflowSink(client, run_id).write({"ok": 1, name: 1}, 0)
    assert client.get_run(run_id).data.metrics == {}


def test_mlflow_never_merges_two_names(mlflow_run):
    sink = MlflowSink(*mlflow_run)
    sink.write({"a@b": 1}, 0)
    with raises(ValueError, "both 'a@b' and 'a#b' as 'a_b'"):
        sink.write({"a#b": 2}, 1)


@pytest.mark.parametrize(
    "make", [lambda: TensorBoardSink(None), lambda: WandbSink(None), lambda: MlflowSink(None, None)]
)
def test_only_a_rank_that_writes_needs_a_client(make, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    pytest.importorskip("mlflow")
    with raises(ValueError, "got None"):
        make().write_config({"a": 1})
    monkeypatch.setenv("RANK", "1")
    with make() as sink:
        sink.write({"a": 1}, 0)
