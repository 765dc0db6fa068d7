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


@pytest.fixture(params=["JsonlSink", "RLRun", "TensorBoardSink"])
def log(request):
    """Writes `{step: values}` to a new file in a folder."""
    # Not at the top: this file may be loaded before the hook that checks the package's types.
    from rri_metrics import logs

    is_board = request.param == "TensorBoardSink"
    if is_board:
        pytest.importorskip("tensorboard")

    def log(folder, steps, config=None):
        with getattr(logs, request.param)(folder if is_board else f"{folder}/log") as sink:
            sink.write_config(config or {})
            for step, values in steps.items():
                sink.write(values, step)

    return log


@pytest.fixture
def writer():
    pytest.importorskip("tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    return SummaryWriter
