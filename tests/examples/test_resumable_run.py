import re

import pytest

from rri_metrics.logs import RLRun
from tests.support import ROOT, run_python


def test_the_run_is_consistent_across_the_kill(tmp_path):
    pytest.importorskip("gymnasium")
    printed = run_python(ROOT / "examples/resumable_run.py", "--out", tmp_path)
    killed_at, checkpoint, last = map(int, re.findall(r"RL step (\d+)", printed))
    assert 8 <= checkpoint <= killed_at and last == checkpoint + 10
    assert (tmp_path / "episode.png").read_bytes().startswith(b"\x89PNG")
    with RLRun(tmp_path / "run.db") as run:
        assert len(run.environments()) == 4
        for env in run.environments():
            steps, returns = run.to_frame("reward", env=env), run.to_frame("return", env=env)
            assert steps["rl_step"].unique().tolist() == list(range(last + 1))
            assert returns["rl_step"].min() <= checkpoint < returns["rl_step"].max()
            for episode, value in zip(returns["episode"], returns["value"], strict=True):
                own = steps[steps["episode"] == episode]
                attributes = run.env_attributes(env, episode=episode)
                assert own["env_step"].tolist() == list(range(attributes["time_limit"]))
                assert own["value"].sum() == pytest.approx(value, rel=1e-6)
                assert 5 <= attributes["gravity"] <= 15
