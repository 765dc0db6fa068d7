import os
import struct
from collections import namedtuple

import pytest
import torch
from torch.utils import _pytree as pytree

from rri_metrics.logs import load, logdict, save
from tests.support import STORED, raises


@pytest.fixture
def path(tmp_path):
    save(logdict({"loss": [0.5, 0.25]}, step={"loss": [1, 2]}), tmp_path / "saved.logs")
    return tmp_path / "saved.logs"


def test_round_trip_is_exact(path):
    dtypes = [torch.bool, torch.uint8, torch.int64, torch.float16, torch.bfloat16, torch.float32]
    logs = logdict(
        {
            "z/é\n": torch.tensor([torch.nan, -0.0, -torch.inf, 1 / 3], dtype=torch.float64),
            "types": tuple(torch.arange(3).to(dtype) for dtype in dtypes),
            "nested": {1: torch.arange(6).reshape(2, 3).T, "1": (torch.ones(3, 0),)},
            "strided": torch.arange(4.0, requires_grad=True)[::4],
            "empty": torch.empty(0, 2),
        },
        step={"types": [2**62 + 1, 0, 5]},
        unused={},
    )
    save(logs, str(path))
    loaded = load(path)
    assert loaded == logs and loaded["z/é\n"][1].signbit()
    assert loaded.tree_flatten()[1] == logs.tree_flatten()[1]
    assert [x.dtype for x in pytree.tree_leaves(loaded)] == [
        x.dtype for x in logs.tree_flatten()[0]
    ]


def test_version_1_file():
    logs = load(STORED / "logs-v1.logs")
    assert list(logs) == ["loss", "policy"]
    assert (logs["loss"].tolist(), logs["loss"].dtype) == ([1.0, 0.5, 0.25], torch.float32)
    assert logs["policy"]["action"].tolist() == [[0, 1], [2, 3]]
    assert logs["policy"]["flags"][0].tolist() == [True, False]
    assert logs.step["loss"].tolist() == [10, 20, 30]
    assert logs.episode["policy"].tolist() == [4, 5]


def test_a_failed_save_leaves_the_old_file_and_no_other(path, monkeypatch):
    before = path.read_bytes()

    def full(descriptor):
        raise OSError("No space left on device")

    with raises(ValueError, "plain tuples"):
        save(logdict({"a": namedtuple("Named", "x")([1])}), path)
    with raises(ValueError, "a logdict"):
        save({"a": [1]}, path)
    monkeypatch.setattr(os, "fsync", full)
    with raises(OSError, "No space"):
        save(logdict({"a": [1]}), path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_a_reader_of_the_old_file_keeps_it_whole(path):
    before = path.read_bytes()
    with path.open("rb") as reader:
        save(logdict({"new": [1]}), path)
        assert reader.read() == before
    assert list(load(path)) == ["new"]


def test_every_cut_and_every_flipped_byte_is_refused(path):
    whole = path.read_bytes()
    cuts = [whole[:size] for size in range(len(whole))]
    flips = [whole[:i] + bytes([byte ^ 1]) + whole[i + 1 :] for i, byte in enumerate(whole)]
    for content in [*cuts, *flips, whole + b"\0"]:
        path.write_bytes(content)
        with raises(ValueError, r"saved\.logs .*(damaged|newer)"):
            load(path)
        assert path.read_bytes() == content


def test_newer_and_foreign_files_are_refused(path):
    whole = path.read_bytes()
    path.write_bytes(whole[:8] + struct.pack("<I", 2) + whole[12:])
    with raises(ValueError, "version 2, newer than 1"):
        load(path)
    torch.save({"loss": torch.ones(2)}, path)
    with raises(ValueError, "not a file of saved logs"):
        load(path)


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_permissions(path, mode):
    group = 12345 if os.getuid() == 0 else os.getgid()
    os.chown(path, -1, group)
    path.chmod(mode)
    save(logdict({"new": [1]}), path)
    assert (path.stat().st_mode & 0o777, path.stat().st_gid) == (mode, group)
    assert list(load(path)) == ["new"]
