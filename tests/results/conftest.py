import warnings
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def in_a_folder_and_without_notes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", category=UserWarning, module="tests")
        yield


@pytest.fixture
def write():
    def write(name, data):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
        return name

    return write
