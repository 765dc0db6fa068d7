"""Every snippet of the manual runs, and prints what the manual says.

A page's `python` blocks share one namespace and one empty folder. Its `console` blocks run there
too. A `text` block straight after a `python` block is that block's output.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, unchecked

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)
IMPORTED = re.compile(r"^(?:import|from) (\w+)", re.M)
BROUGHT_BY_USERS = {"metrana", "mlflow", "pettingzoo", "stable_baselines3", "torchrl", "wandb"}


def lines(text):
    return [line.rstrip() for line in text.strip().splitlines()]


def run_console(block):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.M):
        done = subprocess.run(
            command, shell=True, env={**os.environ, "PATH": path}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert not expected.strip() or lines(done.stdout) == lines(expected)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_snippets(page, tmp_path, monkeypatch, capsys):
    for library in sorted(BROUGHT_BY_USERS & set(IMPORTED.findall(page.read_text()))):
        pytest.importorskip(library)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "manual"}
    for language, code, expected in BLOCK.findall(page.read_text()):
        if language == "console":
            run_console(code)
            continue
        with unchecked():
            exec(compile(code, page.name, "exec"), namespace)
        printed = capsys.readouterr().out
        assert not expected or lines(printed) == lines(expected)
