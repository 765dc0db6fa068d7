import re
import shutil

import pytest

from rri_metrics.logs import RLRun
from tests.support import ROOT, STORED, run_python


def test_the_real_client_spools_every_point_and_attribute(tmp_path):
    pytest.importorskip("metrana")
    run, spool = shutil.copy(STORED / "run-v1.db", tmp_path / "my run (1).db"), tmp_path / "spool"
    with RLRun(run) as opened:
        for name in "return (red)", "return [red]":
            labels = {"the policy": "top (k=3)"}
            opened.log_episodes(name, 1.0, env="room #1?", rl_step=0, episode=0, labels=labels)
        opened.write({"value loss": 0.5}, 0)
        opened.set_env_attributes("room #1?", {"size [m]": 4})
    printed = run_python(ROOT / "examples/metrana_replay.py", run, "--out", spool, cwd=tmp_path)
    assert "Spooled 10 RL points, 2 per-update points and 6 attributes" in printed
    assert "'value loss' becomes 'value_loss'" in printed
    assert len(set(re.findall(r"becomes '(return_.*)'", printed))) == 2
    assert any(file.stat().st_size for file in spool.rglob("*") if file.is_file())
