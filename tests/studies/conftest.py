import shutil
from pathlib import Path

import pytest


@pytest.fixture
def stored(tmp_path):
  """A copy of a study stored in format version 1. Its manifest has the flags that made it."""
  return Path(shutil.copytree(Path(__file__).parent / "stored_v1", tmp_path / "stored"))


@pytest.fixture
def contents():
  """Reads the files under a folder whose paths match any of the patterns."""

  def read(folder, patterns=("summary.csv", "trials/*")):
    paths = [path for pattern in patterns for path in folder.glob(pattern) if path.is_file()]
    assert paths
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}

  return read
