import matplotlib.pyplot as plt
import pytest


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    # Not at the top: this file may be loaded before the hook that checks the package's types.
    from rri_metrics.cli import main
    from tests.support import unchecked

    def run(*arguments, status=0):
        with unchecked():
            assert main(arguments) == status
        return capsys.readouterr()

    return run


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")
