import shutil

from tests.support import ROOT, STORED, run_python


def test_the_real_client_spools_every_point_and_attribute(tmp_path):
    run, spool = shutil.copy(STORED / "run-v1.db", tmp_path), tmp_path / "spool"
    printed = run_python(ROOT / "examples/metrana_replay.py", run, "--out", spool, cwd=tmp_path)
    assert "Spooled 8 RL points, 1 per-update points and 5 attributes" in printed
    assert any(file.stat().st_size for file in spool.rglob("*") if file.is_file())
