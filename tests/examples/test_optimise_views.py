import re

import numpy as np
import pytest
from matplotlib.image import imread

from tests.support import ROOT, unchecked


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    from examples import optimise_views

    with unchecked():
        yield optimise_views


def test_the_return_passes_the_goal_and_is_plotted(example, tmp_path, capsys):
    example.main(["--out", str(tmp_path)])
    before, after = re.search(r"from (\S+) to (\S+)", capsys.readouterr().out).groups()
    assert float(before) < 0.4
    assert float(after) >= 0.9
    assert (np.ptp(imread(tmp_path / "blocks.png")[..., :3], axis=-1) > 0.2).sum() > 500


def test_a_folder_with_other_files(example, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(example, "MOST_STEPS", 1)
    arguments = ["--meshes", str(tmp_path), "--out", str(tmp_path / "out")]
    (tmp_path / "scan.xyz").write_text("1 2 3")
    with pytest.raises(SystemExit, match="no mesh in"):
        example.main(arguments)
    (tmp_path / "$1_$.obj").write_text("v 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 2 3")
    example.main(arguments)
    assert "Skipped scan.xyz" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["$1_$.obj.png"]
