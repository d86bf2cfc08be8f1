"""Runs the examples, and the `python` blocks of each page in order, as a user would.

Fence a fragment that cannot run as `py` instead.
"""

import os
import pathlib
import re
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parents[1]


def blocks(page):
  return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


PAGES = [page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]) if blocks(page)]


# tests/examples runs the other examples, and checks their results.
@pytest.mark.parametrize("path", [ROOT / "examples/curve_fitting.py", *PAGES], ids=lambda p: p.name)
def test_it_runs(path, tmp_path):
  if path.suffix == ".md":
    code, path = "\n".join(blocks(path)), tmp_path / "page.py"
    path.write_text(code, encoding="utf-8")
  environment = {**os.environ, "PYTHONPATH": str(ROOT)}
  run = subprocess.run(
    [sys.executable, path], cwd=tmp_path, env=environment, capture_output=True, text=True
  )
  assert run.returncode == 0, run.stderr
